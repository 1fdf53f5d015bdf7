// Package resetplan decides whether a reset or restore may go ahead, and which cluster it then makes.
//
// It does no I/O and reads no clock. Package recovery gathers the facts, and acts.
package resetplan

import (
	"fmt"
	"slices"
	"time"

	"quorate.dev/quorate/pkg/cluster/epoch"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// History is what a new cluster takes over from those before it.
type History struct {
	// RotatedSince is set if the cluster is known to have CAs that are not at hand.
	RotatedSince bool
	// Last is the latest of them that the data dir has belonged to, with the highest epoch that anything has shown.
	Last model.Roster
	// URLs are those of all their servers, the likeliest to be running first.
	URLs []string
	// Overruled are the rivals that a reset decides against.
	Overruled []quorum.ID
	// Heard is how far the servers that answered go.
	Heard Evidence
	// From is where the new cluster goes on from.
	From epoch.Point
	// rivals are all that `quorate status` has reported here. To reset this side is to choose against their writes.
	rivals []quorum.ID
}

// NewHistory gathers what a data dir's identities and some databases know of one cluster.
//
// Two resets of the same epoch are settled by a third. That is the operator's choice between
// them, so with settles set the other one is overruled, and not asked whether it has a quorum.
func NewHistory(remembered []state.Contents, stored []model.Roster, settles bool) (h History) {
	for _, m := range remembered {
		if m.Peers.ClusterID != 0 && (h.Last.ClusterID == 0 || m.Peers.Epoch > h.Last.Epoch) {
			h.Last = m.Peers
		}
	}
	own := h.Last.Epoch
	for _, m := range remembered {
		h.add(m.Peers.Epoch, m.Peers.URLs(""))
	}
	for _, s := range stored {
		h.add(s.Epoch, s.URLs(""))
	}
	for _, m := range remembered {
		for _, rival := range m.Epochs.Rivals {
			if settles {
				h.rivals = append(h.rivals, rival.Cluster)
			}
			if settles && rival.Epoch == own {
				h.Overruled = append(h.Overruled, rival.Cluster)
			} else {
				h.add(rival.Epoch, rival.URLs)
			}
		}
		h.add(0, m.Epochs.Reset.Former)
	}
	return h
}

func (h *History) add(epoch uint64, urls []string) {
	h.Last.Epoch = max(h.Last.Epoch, epoch)
	for _, url := range urls {
		if url != "" && !slices.Contains(h.URLs, url) {
			h.URLs = append(h.URLs, url)
		}
	}
}

// A Survey is what the servers at a History's URLs have answered, and all those that they name.
type Survey struct {
	// QuorumAt is the URL of one that has a quorum, if any does, and Alive its cluster.
	QuorumAt string
	Alive    model.Roster
	// Lists and Moves are what the others remember.
	Lists []model.Roster
	Moves []model.Migration
	// Clock is set if a server could not be asked because of the time.
	Clock error
	// UnknownCA answer with a CA that is not among the keys at hand.
	UnknownCA []string
	Evidence
}

// Check refuses to replace a cluster that is alive, or that may be serving elsewhere.
// Otherwise it returns the history with what the servers have added to it.
func (h History) Check(s Survey) (History, error) {
	if s.QuorumAt != "" {
		return h, fmt.Errorf("%[1]s still has a quorum, and replacing its cluster would lose the writes that it has acknowledged; "+
			"to rejoin it, start this server with --server %[1]s and without the --cluster-reset flags; "+
			"to replace it, stop the others first; for a separate cluster, add --cluster-reset-copy", s.QuorumAt)
	}
	if s.Clock != nil {
		return h, fmt.Errorf("cannot find out whether the cluster has a quorum: %w", s.Clock)
	}
	if h.RotatedSince && len(s.UnknownCA) > 0 {
		return h, fmt.Errorf("%s answers with CAs from after this backup, and its cluster may have a quorum; "+
			"give the token from after the rotation, or stop those servers first", s.UnknownCA[0])
	}
	if err := checkNotFenced(model.Migration{}.Merge(h.Last.ClusterID, s.Moves...)); err != nil {
		return h, err
	}
	h.URLs, h.Heard = slices.Clone(h.URLs), s.Evidence
	for _, theirs := range s.Lists {
		h.add(theirs.Epoch, theirs.URLs(""))
	}
	return h, nil
}

// CheckImport refuses the bundle of an export that has been restored already, or that was aborted. end is how far the bundle goes.
func CheckImport(export string, end Reach, s Survey) error {
	const instead = "export the cluster again; for a separate cluster, restore one of its backups with --cluster-reset-copy"
	further := slices.IndexFunc(s.Reaches, func(r Reach) bool { return r.Compare(end) > 0 })
	switch {
	case s.QuorumAt != "" && s.Alive.Origin == export:
		return fmt.Errorf("export %s has been restored already, and serves at %[2]s; to join it, start this server with --server %[2]s", export, s.QuorumAt)
	case s.QuorumAt != "":
		return fmt.Errorf("this cluster still has a quorum at %s, so export %s is out of date and would make a second cluster with the same keys; %s", s.QuorumAt, export, instead)
	case slices.ContainsFunc(s.Moves, func(m model.Migration) bool { return m.Revokes(export) }):
		return fmt.Errorf("export %s was aborted, so it lacks what its source has accepted since; %s", export, instead)
	case further >= 0:
		return fmt.Errorf("%s goes further than export %s, which was aborted or has been restored already; export the cluster again, or restore from that store",
			s.Reaches[further].name(), export)
	case s.Clock != nil:
		return fmt.Errorf("cannot find out whether export %s was aborted: %w", export, s.Clock)
	}
	return nil
}

// GoOn returns the history of a cluster that goes on from the end of kept.
func (h History) GoOn(kept Reach) History {
	h.From = epoch.Point{Cluster: kept.Cluster, Revision: kept.Revision}
	return h
}

// Beyond returns the history with the epochs of the timelines that are being given up, so that none of them passes for the latest.
func (h History) Beyond(e Evidence) History {
	for _, r := range e.Reaches {
		h.Last.Epoch = max(h.Last.Epoch, r.Epoch)
	}
	return h
}

// Next returns the cluster of one that follows this history, and the record of the reset that makes it.
func (h History) Next(cluster quorum.ID, member quorum.Member, now time.Time) (model.Roster, epoch.Reset) {
	next := h.Last
	next.Epoch, next.ClusterID, next.Members = next.Epoch+1, cluster, quorum.Members{member}
	reset := epoch.Succeed(cluster, now, h.URLs, h.Overruled)
	reset.From = h.From
	return next, reset
}
