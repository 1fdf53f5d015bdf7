package limited

import (
	"bytes"
	"fmt"
	"strings"
)

// YAMLSlip returns what is wrong with a line and its remedy, or two empty strings.
func YAMLSlip(line string) (problem, remedy string) {
	switch {
	case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
		return "the line is indented with a tab", "use spaces"
	case strings.HasPrefix(line, "```"):
		return "the line is a Markdown code fence", "delete it"
	}
	return "", ""
}

// BehindYAMLError returns the first such slip in a text, if the parser's error may stem from one, and otherwise nil.
func BehindYAMLError(err error, text []byte) error {
	if !strings.Contains(err.Error(), "cannot start any token") && !strings.Contains(err.Error(), "tab character") {
		return nil
	}
	n := 0
	for line := range bytes.Lines(text) {
		n++
		if problem, remedy := YAMLSlip(string(line)); problem != "" {
			return fmt.Errorf("line %d: %s; %s", n, problem, remedy)
		}
	}
	return nil
}
