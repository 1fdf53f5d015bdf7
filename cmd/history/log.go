package history

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/urfave/cli/v2"
	"k8s.io/cli-runtime/pkg/printers"

	"quorate.dev/quorate/cmd/internal/cmdutil"
	"quorate.dev/quorate/pkg/recovery/history"
)

func logCommand() *cli.Command {
	return &cli.Command{
		Name: "log", Usage: "List changes, oldest first", ArgsUsage: "[KIND[/NAME]]", Description: whenHelp,
		Flags: flags(namespaceFlag("all"),
			&cli.StringFlag{Name: "since", Usage: "list only what came after `WHEN`"},
			boolFlag("deleted", "list only deletions"),
			boolFlag("all", "add Leases, Events, and changes to the status alone"),
			&cli.StringFlag{Name: "output", Aliases: []string{"o"}, Value: "table", Usage: "`FORMAT`: table or json"},
		),
		Action: run(false, log),
	}
}

// A logPrinter prints as it goes, since a log may have millions of entries.
type logPrinter interface {
	entry(history.Entry) error
	gap(history.Gap) error
	end() error
}

func log(c call) (err error) {
	q := history.LogRequest{Query: c.query, Deleted: c.Bool("deleted"), All: c.Bool("all")}
	q.Noisy = q.All
	if q.Since, err = cmdutil.Target(c.Context, "since"); err != nil {
		return err
	}
	var printer logPrinter
	switch format := c.String("output"); format {
	case "table":
		printer = &logTable{out: printers.GetNewTabWriter(c.App.Writer)}
	case "json":
		printer = &logJSON{out: c.App.Writer, gaps: []history.Gap{}}
	default:
		return fmt.Errorf("--output %q is no format of a log; give table or json", format)
	}
	if err := c.Log(c.Context.Context, q, printer.entry, printer.gap); err != nil {
		return err
	}
	return printer.end()
}

// alignedRows is how many rows are lined up with each other before they are printed.
const alignedRows = 1000

type logTable struct {
	out interface {
		io.Writer
		Flush() error
	}
	rows int
}

func (t *logTable) entry(e history.Entry) error {
	if t.rows++; t.rows == 1 {
		_, _ = fmt.Fprintln(t.out, "TIME\tREVISION\tVERB\tNAMESPACE\tOBJECT\tMANAGER\tNOTE")
	}
	when := e.Time.UTC().Format(time.RFC3339)
	if e.Earlier {
		when = "by " + when
	}
	// Names and managers are users' text, and must not drive the terminal.
	_, _ = fmt.Fprintf(t.out, "%s\t%d\t%s\t%s\t%s\t%s\t%s\n", when, e.Revision, e.Verb, cmp.Or(e.Namespace, "-"),
		printers.EscapeTerminal(e.Ref.String()), printers.EscapeTerminal(cmp.Or(e.Manager, "-")), e.Note)
	if t.rows%alignedRows != 0 {
		return nil
	}
	return t.out.Flush()
}

func (t *logTable) gap(g history.Gap) error {
	_, err := fmt.Fprintf(t.out, "-- %s.\n", g)
	return err
}

func (t *logTable) end() error {
	if t.rows == 0 {
		_, _ = fmt.Fprintln(t.out, "No such change is on record.")
	}
	return t.out.Flush()
}

type logJSON struct {
	out   io.Writer
	begun bool
	gaps  []history.Gap
}

const jsonStart = `{"changes": [`

func (j *logJSON) entry(e history.Entry) error {
	before := ","
	if !j.begun {
		before, j.begun = jsonStart, true
	}
	text, err := json.Marshal(e)
	if err == nil {
		_, err = fmt.Fprintf(j.out, "%s\n%s", before, text)
	}
	return err
}

func (j *logJSON) gap(g history.Gap) error {
	j.gaps = append(j.gaps, g)
	return nil
}

func (j *logJSON) end() error {
	if !j.begun {
		_, _ = fmt.Fprint(j.out, jsonStart)
	}
	text, err := json.Marshal(j.gaps)
	if err == nil {
		_, err = fmt.Fprintf(j.out, "\n], \"gaps\": %s}\n", text)
	}
	return err
}
