package model

import (
	"fmt"
	"slices"
	"strings"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

// An Export is one attempt to move a cluster.
type Export struct {
	ID      string    `json:"id"`
	Cluster quorum.ID `json:"cluster"`
	// NewServers are the URLs of the destination's server APIs.
	NewServers []string `json:"newServers"`
	// Fenced is set once the source has begun to stop for good.
	Fenced bool `json:"fenced,omitempty"`
}

// Explain says where a fenced cluster went.
func (e Export) Explain() string {
	return fmt.Sprintf("this control plane is fenced: export %s moves it to %s", e.ID, strings.Join(e.NewServers, ", "))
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
func (m Migration) Merge(cluster quorum.ID, others ...Migration) (merged Migration) {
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
