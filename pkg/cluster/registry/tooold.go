package registry

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/cluster/mirror"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// OldestRelease is the oldest whose servers may run beside this one's. It calls itself v0.1.0-dev, and so does the one before.
const OldestRelease = "481f58b"

// TooOld names the servers of a cluster that run a release from before OldestRelease. Later
// ones write their own details together with their entries. Entries from before a reset do not count.
func (r Records) TooOld(cluster quorum.ID) (nodes []string) {
	for _, node := range slices.Sorted(maps.Keys(r.Servers)) {
		if details, known := r.Details(node); r.Servers[node].Value.Cluster == cluster && (!known || details.Copied) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// ErrTooOld refuses servers from before OldestRelease. It is nil if none is named.
func ErrTooOld(nodes ...string) error {
	if len(nodes) == 0 {
		return nil
	}
	return fmt.Errorf("the release on server %s is older than %[2]s; upgrade to release %[2]s there first", strings.Join(nodes, ", "), OldestRelease)
}

// ReportTooOld adds a problem for each server that is too old, going by a watched copy of the records.
// self runs this release, even while its entry is still the one that an earlier release wrote.
func ReportTooOld(report *health.Report, keys mirror.Copy, cluster quorum.ID, self string) {
	records, err := recordsIn(keys)
	if err != nil { // details that cannot be read say nothing of a release
		return
	}
	for _, node := range records.TooOld(cluster) {
		if node == self {
			continue
		}
		report.Problems = append(report.Problems, health.Problem{
			What: fmt.Sprintf("Server %s runs a release from before %s, which cannot run beside this one.", node, OldestRelease),
			Next: fmt.Sprintf("upgrade %[1]s to release %[2]s first, and then to this one; if it is gone for good, `kubectl delete node %[1]s`", node, OldestRelease),
		})
		if report.Verdict == health.Healthy {
			report.Verdict, report.OnlyServers = health.Degraded, true
		}
	}
}
