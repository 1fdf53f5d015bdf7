package recovery

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"quorate.dev/quorate/internal/epoch"
	"quorate.dev/quorate/internal/state"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/failpoint"
	"quorate.dev/quorate/pkg/membership"
)

// A database is an etcd database file that no member has open.
type database struct {
	path     string
	revision int64
}

// ErrInterrupted refuses to use a data dir that is between two identities.
func ErrInterrupted(dir datadir.Dir) error {
	return fmt.Errorf("a restore into %s was interrupted; run it again", dir)
}

// replaceMember makes a database the only member of the next epoch's cluster.
func (h *host) replaceMember(server *state.Server, past history, db database) (staged etcd.Staged, aside string, err error) {
	files, _, epochs, err := state.OpenPeerFiles(h.dir)
	if err != nil {
		return staged, "", err
	}
	if staged, err = h.folder.Stage(db.path, db.revision, h.cfg.Name, etcd.PeerURL(h.cfg.IP()), time.Now()); err != nil {
		return staged, "", err
	}
	failpoint.Reach("reset-staged")
	server.Reset, server.Founding = staged.Cluster, false
	if err := cmp.Or(server.Save(h.dir), datadir.Remove(h.dir.StayOut())); err != nil {
		return staged, "", err
	}
	// This decides. Before it a start discards the staged member; after it, a start puts that in place.
	known := past.last
	known.Epoch, known.ClusterID, known.Members = known.Epoch+1, staged.Cluster, membership.Members{staged.Member}
	epochs.Reset = epoch.Succeed(staged.Cluster, time.Now(), past.urls, past.overruled)
	if err := files.Save(known, epochs); err != nil {
		return staged, "", err
	}
	failpoint.Reach("reset-decided")
	aside, err = h.folder.Unstage(staged.Cluster)
	return staged, aside, err
}

// replaceCluster is replaceMember for an operator, who is told what comes next.
func (h *host) replaceCluster(server *state.Server, past history, db database) error {
	staged, aside, err := h.replaceMember(server, past, db)
	if err != nil {
		return err
	}
	h.say("This server is now a cluster of one: member %s at %s, epoch %d, starting at revision %d.",
		staged.Member.Name, h.cfg.IP(), past.last.Epoch+1, staged.Revision)
	if aside != "" {
		h.say("Its former data is in %s.", aside)
	}
	if h.cfg.Restore.Copy {
		h.say("It is a copy, with keys and tokens of its own. Start it without the --cluster-reset flags. Other hosts join it with the token in %s.", h.dir.Token())
		return nil
	}
	h.say("Start it without --cluster-reset, and then the other servers, which rejoin by themselves.")
	h.say("If EtcdCluster declares a size or a version, spec.paused is set, and they wait as standbys until you clear it.")
	if others := slices.DeleteFunc(slices.Clone(past.urls), func(url string) bool { return url == h.url() }); len(others) > 0 {
		h.say("Warning: %s learn of the reset only from this server. If a majority of them runs and cannot reach it, they carry on as the old cluster. "+
			"Once they can, `quorate status` on both sides says how to settle that.", strings.Join(others, ", "))
	}
	return nil
}

// replaceIdentity moves the data dir's identity aside, and has write give it another.
// In between it is marked, so that after a crash no server starts on it.
func (h *host) replaceIdentity(write func() error) error {
	if err := h.setAsideDamage(); err != nil {
		return err
	}
	if err := h.claim.Create(); err != nil {
		return err
	}
	if err := datadir.WriteFile(h.dir.Restoring(), nil, 0o600); err != nil {
		return err
	}
	failpoint.Reach("restore-marked")
	if aside, err := h.dir.MoveIdentityAside(time.Now()); err != nil {
		return err
	} else if aside != "" {
		h.say("The keys and tokens that this data dir had are in %s.", aside)
	}
	if err := write(); err != nil {
		return err
	}
	return datadir.Remove(h.dir.Restoring())
}
