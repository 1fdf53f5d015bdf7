package ownplan

import (
	"fmt"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster/state"
)

// A Boot is how a server gets its identity, and what it then runs.
type Boot string

// The ways to boot.
const (
	// Found makes the keys of a new cluster.
	Found Boot = "found"
	// Join asks the server at --server for the cluster's keys.
	Join Boot = "join"
	// Resume uses the keys in the data dir.
	Resume Boot = "resume"
	// Fenced is Resume for a cluster that has moved. The server runs neither etcd nor Kubernetes.
	Fenced Boot = "fenced"
)

// Begin decides how a server boots. joinURL is its --server.
func Begin(dir datadir.Dir, own state.Contents, disk Disk, joinURL string) (Boot, error) {
	// Nobody has seen the keys of a founding that got no further than its state file, so they may be replaced.
	established := own.Established && (!own.Founding || disk.Log)
	switch {
	case own.Restoring:
		return "", state.ErrInterrupted(dir)
	case established && own.Fence.Export.Fenced:
		return Fenced, nil
	case established:
		return Resume, nil
	case disk.Log, len(own.Peers.Members) > 0 && joinURL == "":
		return "", fmt.Errorf("%s is missing although the data dir has belonged to a cluster; "+
			"put it back, or move %s out of the data dir and join with --server", dir.State(), dir.Path("server"))
	case joinURL != "":
		return Join, nil
	}
	return Found, nil
}
