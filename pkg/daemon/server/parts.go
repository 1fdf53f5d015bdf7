package server

import (
	"context"
	"errors"
	"sync/atomic"

	"quorate.dev/quorate/pkg/addons"
	"quorate.dev/quorate/pkg/backup/snapshots"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/admission"
	"quorate.dev/quorate/pkg/cluster/encryption"
	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/registry"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/cluster/vip"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/proxy"
	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/membership/failover"
	"quorate.dev/quorate/pkg/membership/hashcheck"
	"quorate.dev/quorate/pkg/membership/leader"
	"quorate.dev/quorate/pkg/membership/logcheck"
	"quorate.dev/quorate/pkg/membership/metadata"
	"quorate.dev/quorate/pkg/membership/own"
	"quorate.dev/quorate/pkg/membership/selfcheck"
	"quorate.dev/quorate/pkg/membership/status"
	"quorate.dev/quorate/pkg/recovery/migrate/fence"
	"quorate.dev/quorate/pkg/rollout"
	"quorate.dev/quorate/pkg/rollout/agents"
	"quorate.dev/quorate/pkg/rollout/rotation"
	"quorate.dev/quorate/pkg/rollout/trial"
)

// parts holds all that runs in a server that is not fenced.
type parts struct {
	*host
	balancer  *proxy.Balancer
	kube      *kube.Clients
	seat      *own.Member
	keeper    *identity.SecretsSync
	rotation  *rotation.Rotation
	gate      *admission.Gate
	entry     *registry.Own
	fence     *fence.Fence
	trial     *trial.Trial
	failover  *failover.Watcher
	hashes    *hashcheck.Checker
	rollback  *logcheck.Guard
	checker   *selfcheck.Checker
	vips      vip.Holders
	members   *leader.Controller
	metadata  *metadata.Controller
	health    *status.Controller
	passwords *admission.Passwords
	snapshots *snapshots.Controller
	spec      *rollout.Controller
	addons    *addons.Manager

	encryption *encryption.Server

	// metricsSocket is where the API server reaches the metrics API.
	metricsSocket *proxy.Socket

	// registered is set once etcd holds this server's entry and the cluster's sealed secrets.
	registered watched.Value[bool]
	stopping   atomic.Bool
	// strangers is set while the other servers answer only with CAs that this one does not know.
	unknownCA atomic.Bool
	// end stops the server for a cause.
	end context.CancelCauseFunc
}

// assemble makes the parts, and connects them. ctx bounds the controllers' handlers.
func assemble(ctx context.Context, h *host, end context.CancelCauseFunc) (p *parts, err error) {
	p = &parts{host: h, end: end}
	c, store := h.cluster, state.Open(h.dir)
	rest := kube.AnyConfig(h.dir.CA(datadir.ServerCA).Cert, h.dir.Leaf(datadir.Supervisor))
	check, err := kube.ReadyCheck(rest)
	if err != nil {
		return nil, err
	}
	p.balancer = proxy.NewBalancer(h.self.API, func() []string { return c.Seen.Get().APIServers() }, check)
	if p.encryption, err = h.newEncryption(rest); err != nil {
		return nil, err
	}
	rest.Dial = p.balancer.Dial
	if p.kube, err = kube.New(rest, h.cfg.Name); err != nil {
		return nil, err
	}

	p.failover = failover.New(c)
	p.keeper = identity.NewSecretsSync(h.id, h.dir, c.Etcd, p.hasQuorum)
	p.fence = h.newFence(func() { p.restart(errFence) })
	p.trial = &trial.Trial{
		Releases: &release.Host{Store: release.Store{Dir: h.dir}, Source: release.Source(h.cfg.ReleaseSource)},
		Ready:    p.ready, Stopping: p.stopping.Load, Restart: func() { p.restart(ErrRestart) },
	}
	p.trial.Active.Set(h.self.OnTrial)
	p.gate = admission.NewGate(c, p.kube, admission.Server{Node: h.self.Node, Hosts: h.servedHosts()})
	p.entry = &registry.Own{
		Cluster: c, Kube: p.kube, Hosts: h.servedHosts(), Registered: &p.registered,
		// Its own gate, because the other takes this server's names as its own already.
		Register: admission.NewGate(c, p.kube).RegisterServer,
		Finish:   func(ctx context.Context) error { return errors.Join(p.keeper.Sync(ctx), c.RecordEpoch(ctx)) },
		Self: func() model.Server {
			self := h.self
			self.Member, self.OnTrial, self.Secrets = p.seat.State.Get().Name, p.trial.Active.Get(), p.encryption.State()
			return self
		},
	}

	p.vips = vip.New(vip.Values{
		Cluster: c, Self: h.self, Addresses: h.cfg.APIVIPs, Port: h.cfg.ServerPort, Interface: h.cfg.APIVIPInterface,
		Candidate: !h.cfg.Disable.APIServer, Ready: p.ready, MayTake: h.copyHold().MayTake,
	})
	apiReady := func() bool { return p.balancer.Current.Get() != "" }
	p.checker = selfcheck.New(selfcheck.Values{Node: h.cfg.Name, Dir: h.dir, Probes: p.probes(), Member: p.memberFigures})
	folder := etcd.Folder{Dir: h.dir}
	p.hashes = hashcheck.New(hashcheck.Values{Cluster: c, Folder: folder, Interval: h.cfg.HashCheckInterval, GiveUp: p.giveUpCorrupt, Event: p.kube.NodeEvent})
	p.rollback = logcheck.New(logcheck.Values{Cluster: c, Folder: folder, GiveUp: p.giveUp})
	p.passwords = admission.RegisterPasswords(ctx, c, p.kube)
	p.health = status.Register(ctx, status.Values{Cluster: c, Kube: p.kube, Thresholds: h.cfg.Heartbeat, APIReady: apiReady, Describe: p.describe})
	p.members = p.newMembers(ctx)
	p.snapshots = snapshots.New(snapshots.Values{
		Cluster: c, Kube: p.kube, Settings: h.cfg.Backup, Dir: h.dir, Node: h.cfg.Name,
		Fingerprint: identity.Fingerprint(h.id.Secrets.Authorities), APIReady: apiReady,
		ReadableBefore: func() int64 { return p.encryption.Record().ReadableBefore() },
	})
	p.rotation = &rotation.Rotation{Values: rotation.Values{
		Cluster: c, Kube: p.kube, Keeper: p.keeper, Dir: h.dir, Running: h.id.Secrets.Authorities,
		Encryption: p.encryption, Secrets: p.secrets(), Ready: p.ready, Restart: func() { p.restart(ErrRestart) },
	}}
	p.spec = &rollout.Controller{Values: rollout.Values{
		Cluster: c, Kube: p.kube, Members: p.members, Store: p.trial.Releases.Store, Snapshot: p.snapshots.Save, APIReady: apiReady,
		Rotation: p.rotation, Agents: &agents.Upgrader{Cluster: c, Kube: p.kube},
	}}
	p.addons = addons.NewManager(addons.Values{Config: h.cfg, Settings: h.id.Settings, Cluster: c, Kube: p.kube})
	if p.metricsSocket, err = proxy.ListenSocket(h.dir.Path("server", "run", "metrics.sock")); err != nil {
		return nil, err
	}

	member := own.Values{
		Self: h.self, Etcd: h.etcdOptions(), Cluster: c, Submit: p.members.Submit, Leave: h.cfg.Disable.Etcd, StaysOut: h.stored.StayOut,
		CheckLog: p.rollback.Check,
	}
	member.Etcd.Current, member.Etcd.Stopping = c.Current, p.stopping.Load
	if h.id.Founding {
		member.Founded = store.Founded
	}
	p.seat = own.New(member)
	p.metadata = metadata.Register(ctx, h.cfg, p.kube, p.seat)
	return p, nil
}

func (h *host) newFence(restart func()) *fence.Fence {
	return fence.New(fence.Values{Dir: h.dir, Node: h.cfg.Name, Cluster: h.cluster.Known, Restart: restart}, h.stored.Fence)
}
