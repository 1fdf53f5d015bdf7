package logging

import (
	"bytes"
	"fmt"
	"io"
	"os"

	"github.com/coreos/go-systemd/v22/journal"
)

var priorities = map[string]journal.Priority{
	"panic": journal.PriCrit, "fatal": journal.PriCrit, "error": journal.PriErr, "warning": journal.PriWarning, "debug": journal.PriDebug, "trace": journal.PriDebug,
}

// stderr returns standard error, for logrus. If that leads to journald, each entry gets its priority.
func stderr() io.Writer {
	if toJournal, _ := journal.StderrIsJournalStream(); toJournal {
		return prioritized{os.Stderr}
	}
	return os.Stderr
}

// ErrorPrefix is what a line on standard error begins with, for journald to take it as an error.
func ErrorPrefix() string {
	if toJournal, _ := journal.StderrIsJournalStream(); toJournal {
		return fmt.Sprintf("<%d>", journal.PriErr)
	}
	return ""
}

// prioritized takes one of logrus's entries in each Write.
type prioritized struct{ out io.Writer }

func (p prioritized) Write(entry []byte) (int, error) {
	_, rest, _ := bytes.Cut(entry, []byte(" level="))
	level, _, _ := bytes.Cut(rest, []byte(" "))
	priority, known := priorities[string(level)]
	if !known {
		priority = journal.PriInfo
	}
	_, err := fmt.Fprintf(p.out, "<%d>%s", priority, entry)
	return len(entry), err
}
