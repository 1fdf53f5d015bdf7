package snapshot

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/backup"
)

func TestTheListFitsATerminalAndStaysAsItIsForScripts(t *testing.T) {
	const store, name = "file:///var/lib/quorate/server/db/snapshots", "etcd-snapshot-server-1-1798562185.zip"
	at := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	span := backup.Span{From: backup.Point{Revision: 1_000_000, Time: at}, To: backup.Point{Revision: 2_000_000, Time: at.Add(time.Hour)}}
	l := listing{
		stores:    []string{store},
		Snapshots: []listedSnapshot{{Name: name, Location: store + "/" + name, Size: 5 << 20, Created: at, store: store}},
		Spans:     []listedSpan{{Store: store, Timeline: "0-29b5b36fba3efbc1", Span: span, AfterGap: true}},
	}
	shown := func(width int) string {
		var out strings.Builder
		l.showWithin(&out, width)
		return out.String()
	}
	for line := range strings.SplitSeq(shown(80), "\n") {
		require.LessOrEqual(t, len(line), 80, line)
	}
	require.Regexp(t, `(?s)`+store+`\n.*5.0 MiB +`+name+`\n.*\(gap\).*2026-01-02T04:04:05Z, revisions 1000000-2000000`, shown(80))
	require.Regexp(t, `^Name +Location +Size +Created\n`+name+` +file:\S+ +5242880 `, shown(0))
	require.Equal(t, shown(0), shown(250))
}
