// Package term is how commands talk to a person at a terminal.
package term

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/term"
)

// timeout is how long a question waits for an answer.
const timeout = 10 * time.Minute

// Say prints one line. A reader that has gone away does not stop the command.
func Say(out io.Writer, format string, args ...any) { _, _ = fmt.Fprintf(out, format+"\n", args...) }

// Warn prints a warning on standard error, which keeps it out of what a script reads.
func Warn(text string) { Say(os.Stderr, "Warning: %s", text) }

// IsTerminal reports whether every one of the files is a terminal.
func IsTerminal(files ...*os.File) bool {
	for _, f := range files {
		if !term.IsTerminal(int(f.Fd())) {
			return false
		}
	}
	return true
}

// InColour reports whether what is written to out may be coloured.
func InColour(out io.Writer) bool {
	file, ok := out.(*os.File)
	return ok && IsTerminal(file) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

// Width returns that of the terminal, or what COLUMNS says, or zero for a script.
func Width(out *os.File) int {
	if width, _, err := term.GetSize(int(out.Fd())); err == nil && width > 0 {
		return width
	}
	width, _ := strconv.Atoi(os.Getenv("COLUMNS"))
	return width
}

// Ask puts a question that takes a yes, and returns the answer, or "" if none comes.
func Ask(ctx context.Context, in io.Reader, out io.Writer, question string) string {
	_, _ = fmt.Fprint(out, question, " Type yes: ")
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(in).ReadString('\n')
		answer <- strings.TrimSpace(line)
	}()
	select {
	case text := <-answer:
		return text
	case <-ctx.Done():
	case <-time.After(timeout):
	}
	return ""
}

// GoAhead reports whether the operator has typed yes.
func GoAhead(ctx context.Context, in io.Reader, out io.Writer) bool {
	answer := strings.ToLower(Ask(ctx, in, out, "Go ahead?"))
	return answer == "yes" || answer == "y"
}
