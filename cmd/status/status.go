// Package status is the command `quorate status`.
package status

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	humanize "github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/cmd/internal/cmdutil"
	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/base/term"
	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/recovery/reach"
)

var exitCodes = map[health.Verdict]int{health.Healthy: 0, health.Degraded: 1, health.NoQuorum: 2, health.Fenced: 2}

// exitUnknown keeps a failure to ask apart from the three answers.
const exitUnknown = 3

// Command returns `quorate status`.
func Command() *cli.Command {
	return &cli.Command{
		Name:        "status",
		Usage:       "Show the health of etcd and the servers, what is wrong, and what to do next",
		Description: "Works without a quorum and without the Kubernetes API.\nExits with 0 if healthy, 1 if degraded, 2 without a quorum, and 3 if it could not ask.",
		Flags:       []cli.Flag{cmdutil.DataDirFlag(), cmdutil.OutputFlag()},
		Before:      cmdutil.NoArgs,
		Action:      run,
	}
}

func run(c *cli.Context) error {
	client, err := cmdutil.Connect(c)
	if err != nil {
		return cli.Exit(err, exitUnknown)
	}
	report := client.Report(c.Context)
	if report.Verdict == health.NoQuorum {
		report = report.WithLogs(reach.Logs(c.Context, client))
	}
	if err := cmdutil.Print(c, report, func(w io.Writer) { show(w, report, term.InColour(w)) }); err != nil {
		return cli.Exit(err, exitUnknown)
	}
	return cli.Exit("", exitCodes[report.Verdict])
}

var headlines = map[health.Verdict]struct{ text, colour string }{
	health.Healthy:  {"etcd is healthy", "32"},
	health.Degraded: {"etcd is degraded", "33"},
	health.NoQuorum: {"etcd has no quorum", "31"},
	health.Fenced:   {"etcd is fenced", "31"},
}

func show(w io.Writer, r health.Report, colour bool) {
	headline := headlines[r.Verdict]
	paint := func(text string) string {
		if colour {
			return "\x1b[1;" + headline.colour + "m" + text + "\x1b[0m"
		}
		return text
	}
	var out strings.Builder
	switch failures := cmdutil.Failures(int(r.FaultTolerance)); {
	case r.OnlyServers:
		out.WriteString(paint("A server is degraded") + "; etcd can take " + failures)
	case r.Verdict == health.Healthy || r.Verdict == health.Degraded:
		out.WriteString(paint(headline.text) + ", and can take " + failures)
	default:
		out.WriteString(paint(headline.text))
	}
	fmt.Fprintf(&out, "\nCluster %s, epoch %d, leader %s%s\n", r.ClusterID, r.Epoch, cmp.Or(r.Leader, "none"), strings.TrimSuffix(", quorate "+r.Version, ", quorate "))
	if r.Witness.S3 {
		out.WriteString("Witness in S3\n")
	} else if r.Witness.Name != "" {
		fmt.Fprintf(&out, "Witness %s\n", r.Witness.Name)
	}
	for _, vip := range r.APIVIPs {
		fmt.Fprintf(&out, "API address %s, held by %s\n", vip.Address, cmp.Or(vip.Node, "no server"))
	}
	if len(r.Members) > 0 { // a fenced cluster has none
		out.WriteString("\n" + cmdutil.MemberTable(r.Members))
	}
	if len(r.Logs) > 0 {
		out.WriteString("\n" + logTable(r.Logs))
	}
	if r.DesiredVoters > 0 || slices.ContainsFunc(r.Servers, func(s api.Server) bool { return s.Role != api.ServerVoter || s.Version != r.Version }) {
		rows := [][]string{{"SERVER", "ROLE", "VERSION"}}
		for _, s := range r.Servers {
			rows = append(rows, []string{s.Node, string(s.Role), s.Version})
		}
		out.WriteString("\n" + cmdutil.Table(rows))
	}
	if r.DesiredVoters > 0 {
		fmt.Fprintf(&out, "\nVoters: %d desired, %d voting, %d ready\n", r.DesiredVoters, r.Voters, r.ReadyVoters)
	}
	if c := meta.FindStatusCondition(r.Conditions, api.ConditionProgressing); c != nil && c.Status == metav1.ConditionTrue {
		fmt.Fprintf(&out, "\nProgressing (%s): %s\n", c.Reason, c.Message)
	}
	if s := r.Backups.Primary(); s.Revision != 0 {
		fmt.Fprintf(&out, "\nBacked up to revision %d (%s) in %s\n", s.Revision, humanize.Time(s.Time), s.URL)
		if d := s.Drill; d.Result != "" {
			fmt.Fprintf(&out, "Restore drill (%s): %s; %s\n", humanize.Time(d.Time.Time), d.Result, d.Message)
		}
	} else if r.Backups.Off {
		out.WriteString("\nBackups are off\n")
	}
	if len(r.Retired) > 0 {
		fmt.Fprintf(&out, "\nRetired: %s\n", strings.Join(r.Retired, ", "))
	}
	if len(r.Addons) > 0 {
		fmt.Fprintf(&out, "\nAdd-ons: %s\n", strings.ReplaceAll(process.Join(r.Addons), ",", ", "))
	}
	for _, note := range r.Notes {
		fmt.Fprintf(&out, "\nNote: %s\n  Next: %s\n", note.What, note.Next)
	}
	for _, p := range r.Problems {
		fmt.Fprintf(&out, "\n%s\n  Next: %s\n", paint(p.What), p.Next)
	}
	_, _ = io.WriteString(w, out.String())
}

func logTable(logs []health.Log) string {
	rows := [][]string{{"LOG OF", "TERM", "LAST ENTRY", "REVISION"}}
	for _, l := range logs {
		revision := "unknown"
		if l.Revision != 0 {
			revision = fmt.Sprint(l.Revision)
		}
		rows = append(rows, []string{l.Node, fmt.Sprint(l.Term), fmt.Sprint(l.Index), revision})
	}
	return cmdutil.Table(rows)
}
