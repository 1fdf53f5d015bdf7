package takeover

import (
	"fmt"
	"io"
	"strings"

	"quorate.dev/quorate/pkg/base/config"
)

// findings are what an operator is told before anything changes.
type findings struct{ kept, changes, blockers []string }

func (f *findings) keep(format string, args ...any) {
	f.kept = append(f.kept, fmt.Sprintf(format, args...))
}

func (f *findings) change(format string, args ...any) {
	f.changes = append(f.changes, fmt.Sprintf(format, args...))
}

func (f *findings) block(format string, args ...any) {
	f.blockers = append(f.blockers, fmt.Sprintf(format, args...))
}

// blockOn adds a blocker for each error, and for each of a config.Problems.
func (f *findings) blockOn(errs ...error) {
	var problems config.Problems
	problems.Add(errs...)
	for _, err := range problems {
		f.block("%v", err)
	}
}

func (f *findings) print(w io.Writer) {
	for _, section := range []struct {
		title string
		lines []string
	}{{"Carries over", f.kept}, {"Changes", f.changes}, {"Blocks the takeover", f.blockers}} {
		if len(section.lines) > 0 {
			_, _ = fmt.Fprintf(w, "%s:\n  - %s\n\n", section.title, strings.Join(section.lines, "\n  - "))
		}
	}
}
