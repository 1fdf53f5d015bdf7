package status

import (
	"context"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/cluster/health"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("quorate_etcd_"+name, help, labels, nil)
}

var (
	hasQuorum = describe("has_quorum", "Whether a majority of the voters is healthy, as this server finds them.")
	tolerance = describe("fault_tolerance", "How many more voters can fail before quorum is lost.")
	voters    = describe("voters", "The number of members that vote.")
	epoch     = describe("epoch", "How often the cluster has been reset or restored.")
	problems  = describe("problems", "The number of problems that quorate status lists.")
	noSpace   = describe("nospace_alarm", "Whether etcd has raised its NOSPACE alarm.")
	differs   = describe("contents_differ", "Whether the members' contents differ in a way that has not been healed.")
	healthy   = describe("member_healthy", "Whether the member answers probes, knows the leader and has caught up.", "member", "node", "role")
	state     = describe("member_state", "The member's state by its Lease: 1 for the present one, else 0.", "member", "state")
	backupOK  = describe("backup_ready", "Whether the store is being kept up to date.", "node", "store")
	backupAt  = describe("backup_timestamp_seconds", "The time of the newest snapshot (full), and of the latest point that can be restored (delta).", "node", "store", "kind")
	backupRev = describe("backup_revision", "The revisions at those times.", "node", "store", "kind")
	unpruned  = describe("backup_prune_failed", "Whether the last try to delete or merge the store's old files failed.", "node", "store")
	shortened = describe("backup_shortened", "Whether the store has given up its oldest backups to leave etcd room.", "node", "store")
	drilled   = describe("backup_drill_result", "The result of the store's latest restore drill: 1 for that one, else 0.", "node", "store", "result")
	drilledAt = describe("backup_drill_timestamp_seconds", "When that drill ended.", "node", "store")
	dbSize    = describe("member_db_size_bytes", "The size of the member's database file.", "member")
)

// Describe implements prometheus.Collector.
func (c *Controller) Describe(out chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{
		hasQuorum, tolerance, voters, epoch, problems, noSpace, differs, healthy, state, dbSize,
		backupOK, backupAt, backupRev, unpruned, shortened, drilled, drilledAt,
	} {
		out <- d
	}
}

// Collect implements prometheus.Collector, from a fresh report.
func (c *Controller) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	gauge := func(d *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, labels...)
	}
	r := c.Report(ctx)
	gauge(hasQuorum, flag(r.Verdict != health.NoQuorum))
	gauge(tolerance, float64(r.FaultTolerance))
	gauge(voters, float64(r.Voters))
	gauge(epoch, float64(r.Epoch))
	gauge(problems, float64(len(r.Problems)))
	gauge(noSpace, flag(r.NoSpace))
	gauge(differs, flag(slices.ContainsFunc(r.ServerProblems, func(p api.ServerProblem) bool { return p.Reason == api.ProblemContentsDiffer })))
	for _, s := range r.Backups.Stores {
		gauge(backupOK, flag(s.Failure == ""), s.Node, s.URL)
		gauge(unpruned, flag(s.PruneFailure != ""), s.Node, s.URL)
		gauge(shortened, flag(!s.Shortened.IsZero()), s.Node, s.URL)
		if s.Drill.Result != "" {
			gauge(drilledAt, float64(s.Drill.Time.Unix()), s.Node, s.URL)
			for _, result := range []api.DrillResult{api.DrillPassed, api.DrillPartial, api.DrillFailed, api.DrillSkipped} {
				gauge(drilled, flag(s.Drill.Result == result), s.Node, s.URL, string(result))
			}
		}
		if s.Revision != 0 {
			gauge(backupAt, float64(s.FullTime.Unix()), s.Node, s.URL, "full")
			gauge(backupAt, float64(s.Time.Unix()), s.Node, s.URL, "delta")
			gauge(backupRev, float64(s.FullRevision), s.Node, s.URL, "full")
			gauge(backupRev, float64(s.Revision), s.Node, s.URL, "delta")
		}
	}
	for _, m := range r.Members {
		gauge(healthy, flag(m.Healthy), m.Name, m.Node, string(m.Role))
		for _, s := range []api.State{api.StateReady, api.StateUnknown, api.StateNotReady} {
			gauge(state, flag(m.State == s), m.Name, string(s))
		}
		if m.DBSize > 0 {
			gauge(dbSize, float64(m.DBSize), m.Name)
		}
	}
}

func flag(set bool) float64 {
	if set {
		return 1
	}
	return 0
}
