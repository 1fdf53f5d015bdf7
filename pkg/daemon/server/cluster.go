package server

import (
	"context"
	"errors"
	"slices"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster/admission"
	"quorate.dev/quorate/pkg/cluster/encryption"
	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/registry"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/cluster/vip"
	"quorate.dev/quorate/pkg/etcd/proxy"
	"quorate.dev/quorate/pkg/kube"
)

// wireCluster connects the server to the others, and admits new hosts.
func (p *parts) wireCluster(ctx context.Context) error {
	c := p.cluster
	p.add(feature{tier: networkTier, run: loops{c.FollowEpoch, c.Track}, serve: routesOf(p.serveRoster)})

	rest := kube.AnyConfig(p.dir.CA(datadir.ServerCA).Cert, p.dir.Leaf(datadir.Supervisor))
	check, err := kube.ReadyCheck(rest)
	if err != nil {
		return err
	}
	alive, err := kube.AliveCheck(rest)
	if err != nil {
		return err
	}
	p.balancer = proxy.NewBalancer(p.self.API, func() []string { return c.Seen.Get().APIServers() }, check, alive)
	if p.encryption, err = p.newEncryption(rest); err != nil {
		return err
	}
	rest.Dial = p.balancer.Dial
	rest.DisableCompression = !p.cfg.Disable.APIServer // its own is on this host
	if p.kube, err = kube.New(rest, p.cfg.Name); err != nil {
		return err
	}
	p.add(feature{tier: networkTier, run: loops{p.balancer.Run}})
	p.add(feature{tier: controllersTier, try: vitalLoops{p.kube.Run}})

	p.secrets = identity.NewSecretsSync(p.id, p.dir, c.Etcd, p.hasQuorum)
	if p.passwords, err = admission.RegisterPasswords(ctx, c, p.kube); err != nil {
		return err
	}
	p.wireRegistry()
	return nil
}

func (p *parts) wireRegistry() {
	c := p.cluster
	entry := &registry.Own{
		Cluster: c, Kube: p.kube, Hosts: p.servedHosts(), Registered: &p.registered,
		// Its own gate, because the other takes this server's names as its own already.
		Register: admission.NewGate(c, p.kube).RegisterServer,
		Finish:   func(ctx context.Context) error { return errors.Join(p.secrets.Sync(ctx), c.RecordEpoch(ctx)) },
		Self: func() model.Server {
			self := p.self
			self.Member, self.OnTrial, self.Secrets = p.member.State.Get().Name, p.trial.Active.Get(), p.encryption.State()
			return self
		},
	}
	p.add(feature{
		tier: controllersTier, try: vitalLoops{entry.Run},
		run: loops{p.whileLeading(func(ctx context.Context) { registry.Sweep(ctx, c, p.kube) })},
		report: func(_ context.Context, r *health.Report) {
			registry.ReportTooOld(r, c.Records.Get(), c.Known().ClusterID, p.self.Node)
		},
		serve: func(_ context.Context, mux *serverapi.Mux) {
			admission.Routes{
				Gate: admission.NewGate(c, p.kube, admission.Server{Node: p.self.Node, Hosts: p.servedHosts()}), Cluster: c,
				Settings: p.encryption.Shared, Issuer: p.id.Issuer(), Secrets: p.secrets.Secrets, Registered: p.registered.Get,
				CheckDisable: p.addons.CheckJoiner,
			}.Serve(mux)
		},
	})
}

func (p *parts) serveRoster(mux *serverapi.Mux) {
	p.cluster.ServeEpoch(mux)
	serverapi.ListServers.Serve(mux, func(ctx context.Context, k serverapi.KnownExport) ([]model.Server, error) {
		p.fence.NoteAgent(serverapi.CallerOf(ctx).User, k.Export)
		return p.cluster.Known().Serving(), nil
	})
	serverapi.Identify.Serve(mux, func(context.Context, none) (model.Server, error) { return p.self, nil })
	serverapi.GetRoster.Serve(mux, func(ctx context.Context, _ none) (model.Roster, error) {
		if !p.cluster.Seen.Get().Serving {
			return model.Roster{}, errors.New("no etcd quorum is in reach")
		}
		return p.cluster.Roster(ctx)
	})
	serverapi.Recall.Serve(mux, func(context.Context, none) (model.Roster, error) { return p.cluster.Known(), nil })
}

// wireAddress has the server take its turn in holding the API address.
func (p *parts) wireAddress() {
	holders := vip.New(vip.Values{
		Etcd: p.cluster.Etcd, API: p.cluster.API, Records: &p.cluster.Records, Known: p.cluster.Known,
		Self: p.self, Addresses: p.cfg.APIVIPs, Port: p.cfg.ServerPort, Interface: p.cfg.APIVIPInterface,
		Candidate: !p.cfg.Disable.APIServer, Ready: p.ready, MayTake: p.copyHold().MayTake,
	})
	p.add(feature{tier: addressTier, run: loops{holders.Run}, serve: routesOf(holders.Serve), describe: func(d *serverapi.Description) {
		vips, problems := holders.Describe()
		d.VIPs, d.Problems = vips, append(d.Problems, problems...)
	}})
}

// wireKeys keeps the server's keys, tokens and certificates current, and the cluster's Secrets encrypted.
func (p *parts) wireKeys() {
	p.add(feature{
		tier: controllersTier, describe: problemsOf(p.keyProblems),
		run: loops{
			func(ctx context.Context) { p.secrets.Follow(ctx, &p.cluster.Records) },
			func(ctx context.Context) { identity.Renew(ctx, p.cfg, p.id.Issuer()) },
			p.watchForNewCAs,
		},
		serve: func(_ context.Context, mux *serverapi.Mux) {
			serverapi.RotateToken.Serve(mux, func(ctx context.Context, next model.Password) (none, error) {
				return none{}, p.secrets.Rotate(ctx, next)
			})
			serverapi.CheckToken.Serve(mux, p.secrets.Knows)
		},
	})
	leader := encryption.Leader{Server: p.encryption, Etcd: p.cluster.Etcd, Roster: p.cluster.Roster, Secrets: p.storedSecrets(), Erase: p.leader.Scrub}
	p.add(feature{tier: controllersTier, run: loops{p.encryption.Run, p.whileLeading(leader.Run)}, report: func(_ context.Context, r *health.Report) {
		r.Notes = slices.Concat(r.Notes, p.encryption.Notes(), r.Backups.Notes())
	}})
}
