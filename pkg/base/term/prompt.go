// Package term is how commands talk to a person at a terminal.
package term

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"strings"
	"time"
)

// timeout is how long the question waits for an answer.
const timeout = 10 * time.Minute

// GoAhead reports whether the operator has typed yes.
func GoAhead(ctx context.Context, in io.Reader, out io.Writer) bool {
	_, _ = fmt.Fprint(out, "Go ahead? Type yes: ")
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(in).ReadString('\n')
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case text := <-answer:
		return text == "yes" || text == "y"
	case <-ctx.Done():
	case <-time.After(timeout):
	}
	return false
}
