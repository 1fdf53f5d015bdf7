package snapshot

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"quorate.dev/quorate/cmd/internal/cmdutil"
)

// showWithin prints the tables if they fit the width, and otherwise a narrow list for each store.
func (l listing) showWithin(w io.Writer, width int) {
	var wide strings.Builder
	l.show(&wide)
	if width <= 0 || !slices.ContainsFunc(strings.Split(wide.String(), "\n"), func(line string) bool { return len(line) > width }) {
		_, _ = io.WriteString(w, wide.String())
		return
	}
	var stores []string
	for _, store := range l.stores {
		stores = append(stores, store+"\n"+l.narrowSnapshots(store)+l.narrowSpans(store))
	}
	_, _ = io.WriteString(w, strings.Join(stores, "\n"))
}

func (l listing) narrowSnapshots(store string) string {
	rows := [][]string{{"  Created", "Size", "Name"}}
	for _, s := range l.Snapshots {
		if s.store != store {
			continue
		}
		row := []string{"  " + s.Created.Format(time.RFC3339), humanize.IBytes(uint64(s.Size)), s.Name}
		if s.Suspect {
			row[2] += " (suspect)"
		}
		rows = append(rows, row)
	}
	return cmdutil.Table(rows)
}

func (l listing) narrowSpans(store string) string {
	var text, timeline string
	for _, s := range l.Spans {
		if s.Store != store {
			continue
		}
		if s.Timeline != timeline {
			timeline = s.Timeline
			text += "\n  Restorable in timeline " + timeline + "\n"
		}
		if s.AfterGap {
			text += "  (gap)\n"
		}
		from, to := s.times()
		text += fmt.Sprintf("  %s to %s, revisions %d-%d\n", from, to, s.From.Revision, s.To.Revision)
	}
	return text
}
