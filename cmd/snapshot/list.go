package snapshot

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/cmd/internal/cmdutil"
	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/backup/hostbackups"
	"quorate.dev/quorate/pkg/base/term"
)

type listing struct {
	Snapshots []listedSnapshot `json:"snapshots"`
	Spans     []listedSpan     `json:"spans"`
	stores    []string
}

type listedSnapshot struct {
	Name     string      `json:"name"`
	Location string      `json:"location"`
	Size     int64       `json:"size"`
	Created  time.Time   `json:"created"`
	Revision int64       `json:"revision,omitempty"`
	Kind     backup.Kind `json:"kind,omitempty"`
	Timeline string      `json:"timeline,omitempty"`
	Suspect  bool        `json:"suspect,omitempty"`
	store    string
}

type listedSpan struct {
	Store    string `json:"store"`
	Timeline string `json:"timeline"`
	backup.Span
	// AfterGap is set if the timeline has an earlier span, which does not reach this one.
	AfterGap bool `json:"afterGap,omitempty"`
}

func list(c *cli.Context, b *hostbackups.Stores) (err error) {
	l := listing{Snapshots: []listedSnapshot{}, Spans: []listedSpan{}}
	for _, w := range b.Writers {
		catalog, listErr := backup.ReadCatalog(c.Context, w.Store)
		err, l.stores = errors.Join(err, listErr), append(l.stores, w.Store.URL(""))
		for _, s := range catalog.Snapshots {
			entry := listedSnapshot{s.Name, w.Store.URL(s.Name), s.Size, s.Time.UTC(), s.Revision, s.Kind, "", s.Suspect, w.Store.URL("")}
			if s.Kind != "" {
				entry.Timeline = s.Timeline.String()
			}
			l.Snapshots = append(l.Snapshots, entry)
		}
		for _, chain := range catalog.Chains {
			for i, span := range chain.Spans() {
				l.Spans = append(l.Spans, listedSpan{w.Store.URL(""), chain.Timeline.String(), span, i > 0})
			}
		}
	}
	slices.SortStableFunc(l.Snapshots, func(a, b listedSnapshot) int { return a.Created.Compare(b.Created) })
	return errors.Join(cmdutil.Print(c, l, func(w io.Writer) { l.showWithin(w, term.Width(os.Stdout)) }), err)
}

func (l listing) show(w io.Writer) {
	rows := [][]string{{"Name", "Location", "Size", "Created"}}
	for _, s := range l.Snapshots {
		rows = append(rows, []string{s.Name, s.Location, fmt.Sprint(s.Size), s.Created.Format(time.RFC3339)})
	}
	_, _ = io.WriteString(w, cmdutil.Table(rows))
	for _, s := range l.Snapshots {
		if s.Suspect {
			_, _ = fmt.Fprintf(w, "Suspect: %s was taken from a member that was then found corrupt.\n", s.Location)
		}
	}
	if len(l.Spans) == 0 {
		return
	}
	rows = [][]string{{"Restorable from", "To", "Revisions", "Timeline", "Store"}}
	for _, s := range l.Spans {
		if s.AfterGap {
			rows = append(rows, []string{"(gap)", "", "", "", ""})
		}
		from, to := s.times()
		rows = append(rows, []string{from, to, fmt.Sprintf("%d-%d", s.From.Revision, s.To.Revision), s.Timeline, s.Store})
	}
	_, _ = io.WriteString(w, "\n"+cmdutil.Table(rows))
}

// times are rounded inwards, so that either can be given to a restore.
func (s listedSpan) times() (string, string) {
	from, to := s.From.Time.Add(time.Second-time.Millisecond).Truncate(time.Second), s.To.Time.Truncate(time.Second)
	if from.After(to) {
		from, to = s.From.Time, s.To.Time
	}
	return from.UTC().Format(time.RFC3339Nano), to.UTC().Format(time.RFC3339Nano)
}
