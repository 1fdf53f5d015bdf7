package serverapi

import (
	"fmt"
	"slices"
	"strings"

	"quorate.dev/quorate/pkg/membership"
)

// The routes for moving a control plane.
var (
	// Locate returns where the cluster is. Given the digest of its last answer, it waits for a while for another.
	// It is open to all, as a fenced server has no etcd in which to check an agent's password.
	Locate = Route[string, Whereabouts]{"/v1/whereabouts", Anyone}
	// Migrate merges a Migration into the server's own, and returns how the server then stands.
	Migrate = Route[Migration, MigrationReport]{"/v1/migration", Servers}
)

// FinalSnapshotPath streams the database of a fenced server's member. The export's ID follows it.
const FinalSnapshotPath = "/v1/migration/snapshot/"

// An Export is one attempt to move a cluster.
type Export struct {
	ID      string        `json:"id"`
	Cluster membership.ID `json:"cluster"`
	// NewServers are the URLs of the destination's server APIs.
	NewServers []string `json:"newServers"`
	// Fenced is set once the source has begun to stop for good.
	Fenced bool `json:"fenced,omitempty"`
}

// Migration is what a server or an agent knows of its cluster's moves. Each
// keeps it on disk, and merges in what the others know.
type Migration struct {
	Export Export `json:"export,omitzero"`
	// Revoked lists the IDs of the exports that were aborted.
	Revoked []string `json:"revoked,omitempty"`
}

// Merge returns what is known in a cluster once others have been heard. A revocation
// beats everything, and a fence beats an announcement.
func (m Migration) Merge(cluster membership.ID, others ...Migration) (merged Migration) {
	all := append([]Migration{m}, others...)
	for _, known := range all {
		merged.Revoked = append(merged.Revoked, known.Revoked...)
	}
	merged.Revoked = slices.Compact(slices.Sorted(slices.Values(merged.Revoked)))
	for _, known := range all {
		if e := known.Export; e.ID != "" && e.Cluster == cluster && !merged.Revokes(e.ID) && (merged.Export.ID == "" || (e.Fenced && !merged.Export.Fenced)) {
			merged.Export = e
		}
	}
	return merged
}

// Revokes reports whether an export was aborted.
func (m Migration) Revokes(id string) bool { return slices.Contains(m.Revoked, id) }

// Explain says where a fenced cluster went.
func (e Export) Explain() string {
	return fmt.Sprintf("this control plane is fenced: export %s moves it to %s", e.ID, strings.Join(e.NewServers, ", "))
}

// Whereabouts is where a cluster is, and is going.
type Whereabouts struct {
	Migration
	// Origin is the export from which the cluster was restored, if any.
	Origin string `json:"origin,omitempty"`
	// Digest changes with the above and with the list of servers.
	Digest string `json:"digest"`
}

// MigrationReport is one server's part in a move.
type MigrationReport struct {
	Node string `json:"node"`
	Migration
	// Stopped is set once it runs nothing but this API.
	Stopped bool `json:"stopped,omitempty"`
	// Member is then the name of its member, if it has one, whose log ends at Term and Index.
	Member string `json:"member,omitempty"`
	Term   uint64 `json:"term,omitempty"`
	Index  uint64 `json:"index,omitempty"`
	// Told lists the agents that have said to this server that they know of the export.
	Told []string `json:"told,omitempty"`
}
