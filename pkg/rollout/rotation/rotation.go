package rotation

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/failpoint"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/encryption"
	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/pki/keyring"
	"quorate.dev/quorate/pkg/rollout/agents"
	"quorate.dev/quorate/pkg/rollout/restart"
	"quorate.dev/quorate/pkg/rollout/turn"
)

const callTimeout = 2 * time.Second

// Values configures a Rotation.
type Values struct {
	Cluster *cluster.Cluster
	Kube    *kube.Clients
	Keys    *identity.SecretsSync
	Dir     datadir.Dir
	// Running are the keys that this server has started with.
	Running    pki.Authorities
	Encryption *encryption.Server
	Secrets    encryption.Secrets
	// OlderAgents returns the Nodes of the agents from before the last release.
	OlderAgents func() []string
	// Ready returns nil if the server can take traffic.
	Ready func() error
	// Restart stops the server, and starts it again as the same process.
	Restart func()
}

// Rotation is one server's part in rotations.
type Rotation struct {
	Values

	// The rest belongs to Step, which only the leader calls.
	turns restart.Clock
	shown restart.Timer[string]
	// pruned is the serial for which this server has last taken the old CAs out of Kubernetes.
	pruned int64
	// pass is the rewriting of Secrets for the keys with the serial passSerial.
	pass       encryption.Pass
	passSerial int64
}

func trustOf(a pki.Authorities) string {
	return agents.TrustDigest(a.Trusted(datadir.ServerCA), a.Trusted(datadir.ClientCA))
}

// AgentTrust returns the digest of the CAs that this server gives to agents, if they are to take those now.
func (r *Rotation) AgentTrust() (digest string, changing bool) {
	stored, own := r.Keys.Secrets(), trustOf(r.Running)
	recorded, _ := turn.RotationRecord.Cached(r.Cluster.Records.Get())
	changing = stored.Ring.CAPhase.Busy()
	if own == trustOf(stored.Authorities) && (!changing || own == recorded.AgentTrust) {
		digest = own
	}
	return digest, changing
}

// Busy reports whether a rotation has servers to restart, or Secrets to rewrite.
func (r *Rotation) Busy() bool { return !r.Keys.Secrets().Ring.Resting() }

// Rest is Step for a leader while no rotation is busy.
func (r *Rotation) Rest(ctx context.Context) (*health.Progress, error) {
	secrets := r.Keys.Secrets()
	if secrets.Ring.CAPhase == pki.Issued {
		return &health.Progress{Reason: health.CARotationUnfinished, Message: "all hosts use the new CAs, and still trust the old; `quorate certificate rotate-ca --finish` drops those"}, nil
	}
	return nil, r.prune(ctx, secrets.Authorities) // a restore may have brought them back
}

// Step takes the next step of a busy rotation, and says where that stands. Only the leader calls it.
func (r *Rotation) Step(ctx context.Context, members quorum.View) (*health.Progress, error) {
	secrets, err := r.Keys.Fresh(ctx)
	if err != nil {
		return nil, err
	}
	records, err := turn.Read(ctx, r.Cluster.Etcd)
	if err != nil {
		return nil, err
	}
	v, urls, err := r.observe(ctx, secrets.Authorities, members, r.turns.Observe(records, time.Now()))
	if err != nil {
		return nil, err
	}
	s := v.Next()
	if next, write := v.Record(s); write {
		if err := turn.Write(ctx, r.Cluster.Etcd, records, turn.RotationRecord, next); err != nil {
			return nil, err
		}
	}
	if s == (Step{}) {
		s.Message, err = r.advance(ctx, secrets.Authorities, v.Servers)
	}
	progress := r.progress(secrets.Ring, s.Message)
	if s.Restart != "" {
		failpoint.Reach("rotation-recorded")
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout) // the server may be this one
		defer cancel()
		_, err = restartFor.Call(ctx, r.Cluster.API, urls[s.Restart], v.Want)
	}
	return progress, err
}

func (r *Rotation) progress(ring pki.Ring, message string) *health.Progress {
	p := &health.Progress{
		Reason: health.RotatingCAs, Message: Describe(ring.CAPhase, ring.KeyPhase) + ": " + message,
		Rotation: &health.RotationStep{CAPhase: ring.CAPhase, KeyPhase: ring.KeyPhase, Message: message},
	}
	if !ring.CAPhase.Busy() {
		p.Reason = health.RotatingSecretsKey
	}
	age, changed := r.shown.Observe(p.Message, time.Now())
	if changed {
		logrus.Infof("Rotation: %s", p.Message)
	}
	p.Halted = age > restart.StuckAfter
	return p
}

// Describe names the work of a phase.
func Describe(ca pki.CAPhase, key pki.KeyPhase) string {
	if text, busy := map[pki.CAPhase]string{
		pki.Trusting: "trusting the new CAs (step 1 of 3)", pki.Issuing: "issuing from the new CAs (step 2 of 3)", pki.Dropping: "dropping the old CAs (step 3 of 3)",
		pki.Reverting: "issuing from the old CAs again", pki.Discarding: "dropping the new CAs",
	}[ca]; busy {
		return text
	}
	return map[pki.KeyPhase]string{
		pki.AddingKey: "adding the new key (step 1 of 3)", pki.Reencrypting: "encrypting with the new key (step 2 of 3)", pki.DroppingKey: "dropping the old key (step 3 of 3)",
	}[key]
}

// observe asks the servers, and probes the members afresh.
func (r *Rotation) observe(ctx context.Context, a pki.Authorities, members quorum.View, turns restart.Turns) (v View, urls map[string]string, err error) {
	v = View{Turns: turns, Want: keyring.Digest(a), Trust: trustOf(a), Leader: members.Leader, Skippable: a.Ring.CAPhase != ""}
	if v.Servers, urls, err = r.ask(ctx, a.Ring.Without, v.Want); err != nil {
		return v, nil, err
	}
	v.LeftOut = LeftOut(a.Ring.Without, v.Servers)
	v.Members, _ = r.Cluster.Pool.Probe(ctx, members.Members, r.Cluster.Local.Get().Settled())
	if a.Ring.CAPhase.Busy() {
		v.AgentsBehind, err = r.agentsBehind(ctx, a, a.Ring.Without)
	}
	return v, urls, err
}

// ask returns the servers that a rotation waits for, and their URLs.
func (r *Rotation) ask(ctx context.Context, without []string, want string) (servers []Server, urls map[string]string, err error) {
	list, err := r.Cluster.Roster(ctx)
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	reports := maps.Collect(report.CallAll(ctx, r.Cluster.API, model.Roster{Servers: list.Current()}.URLs(""), serverapi.None{}))
	servers, urls = Awaited(list, reports, without, want)
	return servers, urls, nil
}

func (r *Rotation) agentsBehind(ctx context.Context, a pki.Authorities, without []string) ([]string, error) {
	reports, err := agents.List(ctx, r.Cluster.Etcd)
	return lacking(reports, trustOf(a), without), err
}

// advance records the next phase, once the present one's last work is done.
func (r *Rotation) advance(ctx context.Context, reached pki.Authorities, servers []Server) (message string, err error) {
	var obstacle error
	switch reached.Ring.CAPhase {
	case pki.Trusting:
		obstacle = r.publish(ctx, reached)
	case pki.Dropping, pki.Discarding:
		obstacle = errors.Join(r.publish(ctx, reached), r.prune(ctx, reached))
	}
	if obstacle != nil {
		return obstacle.Error(), nil //nolint:nilerr // it shows as the rotation's progress
	}
	if reached.Ring.KeyPhase == pki.Reencrypting {
		if done, message := r.reencrypt(ctx, reached, allEncrypt(servers)); !done {
			return message, nil
		}
	}
	err = r.Keys.Change(ctx, func(s model.Secrets) (_ model.Secrets, err error) {
		s.Authorities, err = advanced(s.Authorities, reached.Ring.Serial, time.Now())
		return s, err
	})
	if err != nil && !errors.Is(err, cluster.ErrConflict) {
		return "", fmt.Errorf("record the next phase: %w", err)
	}
	failpoint.Reach("rotation-advanced")
	return "every host has reached it", nil
}
