package restart

import (
	"slices"
	"time"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

// TurnTime is how long a server may take to act on its turn. By then its member has stopped, which the probes show.
const TurnTime = 15 * time.Second

// Upgrade is what leaders remember of an upgrade of the servers.
type Upgrade struct {
	// Cluster is the one that wrote the record. After a reset it is another.
	Cluster quorum.ID `json:"cluster"`
	// Goal names the targets for which a snapshot has been taken.
	Goal string `json:"goal,omitempty"`
	// Restarting is the Node that was last told to restart.
	Restarting string `json:"restarting,omitempty"`
	// As is the version that it was told to run. A leader of the last release leaves it out.
	As string `json:"as,omitempty"`
}

// Begun reports whether an upgrade has begun and not ended.
func (u Upgrade) Begun() bool { return u.Goal != "" || u.Restarting != "" }

// Rotation is what servers remember of a rotation, beyond its phase.
type Rotation struct {
	// Restarting is the Node that was last told to restart, or that last restarted to catch up.
	Restarting string `json:"restarting,omitempty"`
	// AgentTrust is the digest of the CAs that all servers have reached.
	AgentTrust string `json:"agentTrust,omitempty"`
}

// Records are the two records that say whose turn it is, with the etcd revisions that wrote them.
//
// To take a turn is to write the Node into one of them, on the condition that neither has changed since
// before the members were probed. Every order to restart needs such a write, also one that is repeated.
type Records struct {
	Upgrade                           Upgrade
	Rotation                          Rotation
	UpgradeRevision, RotationRevision int64
}

// Turns are the records, with the time for which one server has seen each unchanged.
type Turns struct {
	Records
	UpgradeAge, RotationAge time.Duration
}

// A Clock tells the age of turns by one server's own time, as those of two servers may differ.
type Clock struct{ upgrade, rotation Timer[int64] }

// Observe takes the records as they have just been read. The members are probed after it.
func (c *Clock) Observe(r Records, now time.Time) Turns {
	t := Turns{Records: r}
	t.UpgradeAge, _ = c.upgrade.Observe(r.UpgradeRevision, now)
	t.RotationAge, _ = c.rotation.Observe(r.RotationRevision, now)
	return t
}

// Holder returns another Node whose turn a Node has to wait out, or "" if it may take its own.
//
// A turn lasts for TurnTime, and then while the holder's member is down, up to StuckAfter. From then on that
// member counts as failed, and MayStop alone decides. The work that asks may know that its own last restart is done.
func (t Turns) Holder(node string, members quorum.Members, done ...Work) string {
	for _, turn := range []struct {
		work   Work
		holder string
		age    time.Duration
	}{
		{Upgrading, t.Upgrade.Restarting, t.UpgradeAge},
		{Rotating, t.Rotation.Restarting, t.RotationAge},
	} {
		if turn.holder == "" || turn.holder == node || slices.Contains(done, turn.work) {
			continue
		}
		m, listed := members.OfNode(turn.holder)
		if turn.age < TurnTime || (listed && !m.Dependable() && turn.age < StuckAfter) {
			return turn.holder
		}
	}
	return ""
}
