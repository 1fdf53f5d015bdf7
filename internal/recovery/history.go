package recovery

import (
	"fmt"
	"slices"

	"quorate.dev/quorate/pkg/membership"
	"quorate.dev/quorate/pkg/serverapi"
)

// history is what a new cluster takes over from those before it.
type history struct {
	// last is the latest of them that the data dir has belonged to, with the highest epoch that anything has shown.
	last serverapi.Standing
	// urls are those of all their servers, the likeliest to be running first.
	urls []string
	// overruled are the rivals that a reset decides against.
	overruled []membership.ID
}

// newHistory gathers what a data dir and some databases know of one cluster.
//
// Two resets of the same epoch are settled by a third. That is the operator's choice between
// them, so with settles set the other one is overruled, and not asked whether it has a quorum.
func newHistory(remembered memories, stored []serverapi.Standing, settles bool) (h history) {
	for _, m := range remembered {
		if m.peers.ClusterID != 0 && (h.last.ClusterID == 0 || m.peers.Epoch > h.last.Epoch) {
			h.last = m.peers
		}
	}
	own := h.last.Epoch
	for _, m := range remembered {
		h.add(m.peers.Epoch, m.peers.URLs(""))
	}
	for _, s := range stored {
		h.add(s.Epoch, s.URLs(""))
	}
	for _, m := range remembered {
		for _, rival := range m.epochs.Rivals {
			if settles && rival.Epoch == own {
				h.overruled = append(h.overruled, rival.Cluster)
			} else {
				h.add(rival.Epoch, rival.URLs)
			}
		}
		h.add(0, m.epochs.Reset.Former)
	}
	return h
}

func (h *history) add(epoch uint64, urls []string) {
	h.last.Epoch = max(h.last.Epoch, epoch)
	for _, url := range urls {
		h.urls = appendNew(h.urls, url)
	}
}

// check refuses to replace a cluster that is alive, or that may be serving elsewhere.
// Otherwise it returns the history with what the servers have added to it.
func (h history) check(s survey) (history, error) {
	if s.quorumAt != "" {
		return h, fmt.Errorf("%[1]s still has a quorum, and replacing its cluster would lose the writes that it has acknowledged; "+
			"to rejoin it, start this server with --server %[1]s and without the --cluster-reset flags; "+
			"to replace it, stop the others first; for a separate cluster, add --cluster-reset-copy", s.quorumAt)
	}
	if s.clock != nil {
		return h, fmt.Errorf("cannot find out whether the cluster has a quorum: %w", s.clock)
	}
	if err := checkNotFenced(serverapi.Migration{}.Merge(h.last.ClusterID, s.moves...)); err != nil {
		return h, err
	}
	h.urls = slices.Clone(h.urls)
	for _, theirs := range s.standings {
		h.add(theirs.Epoch, theirs.URLs(""))
	}
	return h, nil
}

// checkNotFenced refuses to bring a cluster back to life here that may be serving elsewhere.
func checkNotFenced(m serverapi.Migration) error {
	if m.Export.Fenced {
		return fmt.Errorf("%s; run `quorate migrate abort` first, or use an empty --data-dir", m.Export.Explain())
	}
	return nil
}
