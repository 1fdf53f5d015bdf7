package recovery

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"quorate.dev/quorate/pkg/base/failpoint"
	"quorate.dev/quorate/pkg/cluster/clustercopy"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/recovery/resetplan"
)

// A database is an etcd database file that no member has open.
type database struct {
	path     string
	revision int64
}

// replaceMember makes a database the only member of the next epoch's cluster.
func (h *host) replaceMember(server state.Server, past resetplan.History, db database) (staged etcd.Staged, aside string, err error) {
	if staged, err = h.folder.Stage(db.path, db.revision, h.cfg.Name, etcd.PeerURL(h.cfg.IP()), time.Now()); err != nil {
		return staged, "", err
	}
	failpoint.Reach("reset-staged")
	next, reset := past.Next(staged.Cluster, staged.Member, time.Now())
	if err := h.store.CommitReset(server, next, reset); err != nil {
		return staged, "", err
	}
	failpoint.Reach("reset-decided")
	aside, err = h.folder.Unstage(staged.Cluster)
	return staged, aside, err
}

// replaceCluster is replaceMember for an operator, who is told what comes next.
func (h *host) replaceCluster(server state.Server, past resetplan.History, db database) error {
	staged, aside, err := h.replaceMember(server, past, db)
	if err != nil {
		return err
	}
	h.say("This server is now a cluster of one: member %s at %s, epoch %d, starting at revision %d.",
		staged.Member.Name, h.cfg.IP(), past.Last.Epoch+1, staged.Revision)
	if aside != "" {
		h.say("Its former data is in %s.", aside)
	}
	if h.cfg.Restore.Copy {
		h.say("It is a copy, with keys and tokens of its own. Start it without the --cluster-reset flags. Other hosts join it with the token in %s.", h.dir.Token())
		h.say("Its workloads are held until you run `%s`.", clustercopy.Command)
		return nil
	}
	h.say("Start it without --cluster-reset, and then the other servers, which rejoin by themselves.")
	h.say("If EtcdCluster declares a size or a version, spec.paused is set, and they wait as standbys until you clear it.")
	if others := slices.DeleteFunc(slices.Clone(past.URLs), func(url string) bool { return url == h.url() }); len(others) > 0 {
		h.say("Warning: %s learn of the reset only from this server. If a majority of them runs and cannot reach it, they carry on as the old cluster. "+
			"Once they can, `quorate status` on both sides says how to settle that.", strings.Join(others, ", "))
	}
	return nil
}

// replaceIdentity moves the data dir's identity aside, and has write give it another.
func (h *host) replaceIdentity(write func() error) error {
	if err := h.setAsideDamage(); err != nil {
		return err
	}
	if err := h.claim.Create(); err != nil {
		return err
	}
	return h.store.ReplaceIdentity(func() error {
		failpoint.Reach("restore-marked")
		if aside, err := h.dir.MoveIdentityAside(time.Now()); err != nil {
			return err
		} else if aside != "" {
			h.say("The keys and tokens that this data dir had are in %s.", aside)
		}
		return write()
	})
}

func (h *host) saveSecrets(secrets model.Secrets) error {
	return cmp.Or(secrets.Save(h.dir), h.store.SetTokens(secrets))
}
