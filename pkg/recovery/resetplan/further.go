package resetplan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

// A Reach says how far a member's log, or a store's backups, go in one timeline.
type Reach struct {
	// Node is the server that has them. It is empty for this data dir, and for the stores that this host reads.
	Node string `json:"node,omitempty"`
	// Store is the location of the backups, as a restore takes it. It is empty for a log.
	Store   string    `json:"store,omitempty"`
	Epoch   uint64    `json:"epoch"`
	Cluster quorum.ID `json:"cluster"`
	// Term and Index are those of a log's last entry.
	Term  uint64 `json:"term,omitempty"`
	Index uint64 `json:"index,omitempty"`
	// Revision is the last that has been applied, or zero if that is not known.
	Revision int64 `json:"revision,omitempty"`
	// Pending counts the entries after that revision. Each may be a write that the leader has acknowledged.
	Pending uint64 `json:"pending,omitempty"`
	// Learner is set for a log that cannot be reset.
	Learner bool `json:"learner,omitempty"`
}

// Compare is positive if r goes further than o, and negative if o does.
// Two logs of one cluster compare as in raft's elections, where the later one has every committed entry.
// Of two clusters, the later one counts: what only the earlier one holds was given up when that was made.
func (r Reach) Compare(o Reach) int {
	switch {
	case r.Epoch != o.Epoch:
		return cmp.Compare(r.Epoch, o.Epoch)
	case r.Cluster == o.Cluster && r.Index != 0 && o.Index != 0:
		return cmp.Or(cmp.Compare(r.Term, o.Term), cmp.Compare(r.Index, o.Index))
	}
	return cmp.Compare(r.Revision+int64(r.Pending), o.Revision+int64(o.Pending))
}

// Evidence is what the stores and the other servers have shown.
type Evidence struct {
	Reaches []Reach
	// Unread holds an error for each store, and each running server, that could not say how far it goes.
	Unread []error
}

// Within returns the evidence on one timeline.
func (e Evidence) Within(cluster quorum.ID) Evidence {
	e.Reaches = slices.DeleteFunc(slices.Clone(e.Reaches), func(r Reach) bool { return r.Cluster != cluster })
	return e
}

// A Loss is the refusal of a reset or restore that would drop writes which are still to be had.
type Loss struct {
	Kept, Further Reach
}

const acceptLoss = "--cluster-reset-accept-loss"

// CheckLoss refuses to go on from kept if anything goes further, or might. The error is a *Loss in the first case.
func (h History) CheckLoss(kept Reach, e Evidence) error {
	further := slices.DeleteFunc(slices.Clone(e.Reaches), func(r Reach) bool { return r.Compare(kept) <= 0 || slices.Contains(h.rivals, r.Cluster) })
	if len(further) > 0 {
		return &Loss{kept, Furthest(further)}
	}
	if len(e.Unread) > 0 {
		return fmt.Errorf("%w, and it may hold later writes; nothing was changed; correct that, or add %s to go on without it", e.Unread[0], acceptLoss)
	}
	return nil
}

// Furthest returns the best of some reaches to go on from. Among equals that is a voter's log, which needs no restore.
func Furthest(all []Reach) Reach {
	// Logs among themselves first, as they compare more exactly with each other than with backups.
	var best []Reach
	for _, kind := range []func(Reach) bool{
		func(r Reach) bool { return r.Store == "" && !r.Learner },
		func(r Reach) bool { return r.Store != "" && r.Node == "" },
		func(r Reach) bool { return r.Store != "" && r.Node != "" },
		func(r Reach) bool { return r.Learner },
	} {
		if some := slices.DeleteFunc(slices.Clone(all), func(r Reach) bool { return !kind(r) }); len(some) > 0 {
			best = append(best, slices.MaxFunc(some, Reach.Compare))
		}
	}
	// Nothing can go on from a learner, so it is named only if there is no other.
	if len(best) > 1 {
		best = slices.DeleteFunc(best, func(r Reach) bool { return r.Learner })
	}
	return slices.MaxFunc(best, Reach.Compare)
}

func (l *Loss) Error() string {
	return fmt.Sprintf("%s; nothing was changed; %s; or add %s to drop those writes", l.Cause(), l.remedy(), acceptLoss)
}

// Cause says what goes further, and by how much.
func (l *Loss) Cause() string {
	f, k := l.Further, l.Kept
	var measure string
	switch {
	case f.Epoch != k.Epoch:
		measure = fmt.Sprintf("epoch %d, from a later reset or restore, against %d", f.Epoch, k.Epoch)
	case f.Cluster != k.Cluster:
		measure = fmt.Sprintf("cluster %s, from another reset or restore, against %s", f.Cluster, k.Cluster)
	case f.Revision > k.Revision:
		measure = fmt.Sprintf("revision %d against %d", f.Revision, k.Revision)
	case f.Index != 0 && k.Index != 0:
		measure = fmt.Sprintf("entry %d of term %d against entry %d of term %d", f.Index, f.Term, k.Index, k.Term)
	default:
		measure = fmt.Sprintf("revision %d and %d more log entries against revision %d", f.Revision, f.Pending, k.Revision)
	}
	return fmt.Sprintf("%s goes further than %s (%s)", f.name(), k.name(), measure)
}

func (r Reach) name() string {
	switch {
	case r.Store != "" && r.Node != "":
		return fmt.Sprintf("the backup store %s on server %s", r.Store, r.Node)
	case r.Store != "":
		return "the backup store " + r.Store
	case r.Node != "":
		return "the log of server " + r.Node
	}
	return "this server's log"
}

func (l *Loss) remedy() string {
	f, command := l.Further, "quorate server --cluster-reset"
	if f.Store != "" {
		command += " --cluster-reset-restore-path " + shellWord(f.Store)
	}
	switch {
	case f.Learner:
		return "that member is a learner, which cannot be reset, so start a voter that was running with it"
	case f.Node != "":
		return fmt.Sprintf("stop quorate on %s and run `%s` there", f.Node, command)
	case f.Store == "":
		return fmt.Sprintf("run `%s` without --cluster-reset-restore-path", command)
	}
	return fmt.Sprintf("run `%s` instead", command)
}

// shellWord quotes a location if a shell would otherwise read anything into it.
func shellWord(text string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/:._-"
	if strings.Trim(text, plain) == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
