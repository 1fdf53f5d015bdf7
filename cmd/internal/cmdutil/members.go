package cmdutil

import (
	"cmp"
	"fmt"

	"github.com/dustin/go-humanize"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
)

// MemberTable lists members, one to a line under a heading.
func MemberTable(members []api.Member) string {
	rows := [][]string{{"NAME", "ID", "NODE", "ROLE", "STATE", "REASON", "VERSION", "DB SIZE"}}
	for _, m := range members {
		size := "-"
		if m.DBSize > 0 {
			size = humanize.IBytes(uint64(m.DBSize))
		}
		rows = append(rows, []string{m.Name, m.ID, cmp.Or(m.Node, "<none>"), string(m.Role), string(m.State), string(m.Reason), cmp.Or(m.Version, "-"), size})
	}
	return Table(rows)
}

// Failures says how many more failures a cluster can take.
func Failures(tolerance int) string {
	switch {
	case tolerance < 0:
		return "no quorum"
	case tolerance == 1:
		return "1 failure"
	}
	return fmt.Sprintf("%d failures", tolerance)
}
