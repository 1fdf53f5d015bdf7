package serverapi

import "quorate.dev/quorate/pkg/cluster/model"

// The routes for moving a control plane.
var (
	// Locate returns where the cluster is. Given the digest of its last answer, it waits for a while for another.
	// It is open to all, as a fenced server has no etcd in which to check an agent's password.
	Locate = Route[string, Location]{"/v1/whereabouts", model.Anyone}
	// Migrate merges a Migration into the server's own, and returns how the server then stands.
	Migrate = Route[model.Migration, MigrationReport]{"/v1/migration", model.Servers}
)

// FinalSnapshotPath streams the database of a fenced server's member. The export's ID follows it.
const FinalSnapshotPath = "/v1/migration/snapshot/"

// Location is where a cluster is, and is going.
type Location struct {
	model.Migration
	// Origin is the export from which the cluster was restored, if any.
	Origin string `json:"origin,omitempty"`
	// Digest changes with the above and with the list of servers.
	Digest string `json:"digest"`
}

// MigrationReport is one server's part in a move.
type MigrationReport struct {
	Node string `json:"node"`
	model.Migration
	// Stopped is set once it runs nothing but this API.
	Stopped bool `json:"stopped,omitempty"`
	// Member is then the name of its member, if it has one, whose log ends at Term and Index.
	Member string `json:"member,omitempty"`
	Term   uint64 `json:"term,omitempty"`
	Index  uint64 `json:"index,omitempty"`
	// Told lists the agents that have said to this server that they know of the export.
	Told []string `json:"told,omitempty"`
}
