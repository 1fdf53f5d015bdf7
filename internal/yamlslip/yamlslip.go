// Package yamlslip names the slips that a YAML parser reports only as "a character that cannot start any token".
package yamlslip

import (
	"bytes"
	"fmt"
	"strings"
)

// Of returns what is wrong with a line and its remedy, or two empty strings.
func Of(line string) (problem, remedy string) {
	switch {
	case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
		return "the line is indented with a tab", "use spaces"
	case strings.HasPrefix(line, "```"):
		return "the line is a Markdown code fence", "delete it"
	}
	return "", ""
}

// Behind returns the first such slip in a text, if the parser's error may stem from one, and otherwise nil.
func Behind(err error, text []byte) error {
	if !strings.Contains(err.Error(), "cannot start any token") && !strings.Contains(err.Error(), "tab character") {
		return nil
	}
	n := 0
	for line := range bytes.Lines(text) {
		n++
		if problem, remedy := Of(string(line)); problem != "" {
			return fmt.Errorf("line %d: %s; %s", n, problem, remedy)
		}
	}
	return nil
}
