// Package server wires a quorate server together: which parts run, and in what
// order they start and stop.
package server

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"os"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/internal/recovery"
	"quorate.dev/quorate/internal/state"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/config"
	spec "quorate.dev/quorate/pkg/controllers/cluster"
	"quorate.dev/quorate/pkg/controllers/health"
	"quorate.dev/quorate/pkg/controllers/manifests"
	"quorate.dev/quorate/pkg/controllers/member"
	"quorate.dev/quorate/pkg/controllers/metadata"
	"quorate.dev/quorate/pkg/controllers/password"
	"quorate.dev/quorate/pkg/controllers/snapshot"
	"quorate.dev/quorate/pkg/controlplane"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/logging"
	"quorate.dev/quorate/pkg/membership"
	"quorate.dev/quorate/pkg/process"
	"quorate.dev/quorate/pkg/proxy"
	"quorate.dev/quorate/pkg/release"
	"quorate.dev/quorate/pkg/seat"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/version"
	"quorate.dev/quorate/pkg/watched"
)

type server struct {
	cfg      *config.Server
	dir      datadir.Dir
	self     serverapi.Server
	plane    controlplane.ControlPlane
	tuning   etcd.Tuning
	identity *identity

	cluster   *cluster.Cluster
	balancer  *proxy.Balancer
	kube      *kube.Clients
	members   *member.Controller
	health    *health.Controller
	passwords *password.Controller
	snapshots *snapshot.Controller
	spec      *spec.Controller
	migration migration
	releases  release.Host
	seat      *seat.Seat

	// enrolled is set once etcd holds this server's entry and the cluster's sealed secrets.
	enrolled watched.Value[bool]
	// onTrial is set while the running release may still be dropped.
	onTrial  watched.Value[bool]
	stopping atomic.Bool
	// end stops the server for a cause.
	end context.CancelCauseFunc
}

// Run runs a server until ctx ends, and then stops it cleanly. Anything wrong
// with cfg or the host is reported before the data dir is touched.
func Run(ctx context.Context, cfg *config.Server) error {
	if cfg.ClusterReset {
		return recovery.Reset(ctx, cfg, os.Stdin, os.Stdout)
	}
	s, claim, err := open(cfg)
	if err != nil {
		return err
	}
	defer claim.Close()
	if datadir.Exists(s.dir.Restoring()) {
		return recovery.ErrInterrupted(s.dir)
	}
	if err := s.releases.Shelf.CheckOwn(); err != nil {
		return err
	}
	if err := s.preflight(ctx); err != nil {
		return err
	}
	log, err := logging.Setup(cfg.Log)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	if s.identity, err = establish(ctx, cfg, claim); err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	logrus.Infof("Starting quorate %s as Node %s on %s, with data in %s", version.Quorate, cfg.Name, cfg.IP(), s.dir)
	cfg.Backup = state.Identity{Server: s.identity.state, Secrets: s.identity.secrets()}.Stores(cfg.Backup)
	if s.identity.state.Copied && cfg.JoinURL != "" {
		logrus.Info("This server began a copy, so it ignores --server, which may name the source")
		cfg.JoinURL = ""
	}
	if _, err := s.plane.EnsureCredentials(s.identity.issuer(), time.Now()); err != nil {
		return err
	}
	endpoints := datadir.Endpoints{Etcd: etcd.ClientURL(cfg.LocalIP()), ServerAPI: httpsURL(s.plane.OwnIP(), cfg.ServerPort)}
	if err := errors.Join(s.dir.SetEndpoints(endpoints), datadir.WriteJSON(s.dir.BackupSettings(), cfg.Backup)); err != nil {
		return err
	}
	if s.cluster, err = cluster.Connect(s.dir, cfg.JoinURL); err != nil {
		return err
	}
	defer s.cluster.Close()
	if s.migration.known.Get().Export.Fenced {
		return s.runFenced(ctx)
	}
	if _, err := (etcd.Folder{Dir: s.dir}).Unstage(s.cluster.Known().ClusterID); err != nil {
		return err
	}
	return s.run(ctx)
}

// open claims the data dir, and writes nothing.
func open(cfg *config.Server) (*server, *datadir.Claim, error) {
	claim, err := datadir.Open(datadir.Dir(cfg.DataDir))
	if err != nil {
		return nil, nil, err
	}
	if cfg.WithNodeID {
		cfg.Name += "-" + claim.ID[:8]
	}
	s := &server{cfg: cfg, dir: claim.Dir, plane: controlplane.New(cfg)}
	s.releases.Shelf, s.releases.Source = release.Shelf{Dir: s.dir}, release.Source(cfg.ReleaseSource)
	running, err := s.releases.Shelf.State()
	if err = cmp.Or(err, s.loadMigration()); err != nil {
		claim.Close()
		return nil, nil, err
	}
	s.onTrial.Set(running.Trial)
	own := release.Own()
	s.self = serverapi.Server{
		Node: cfg.Name, ID: claim.ID, URL: httpsURL(s.plane.HostIP(), cfg.ServerPort),
		Version: own.Quorate, Kubernetes: own.Kubernetes, Etcd: own.Etcd, OnTrial: running.Trial,
	}
	if !cfg.Disable.APIServer {
		s.self.API = netip.AddrPortFrom(s.plane.HostIP(), cfg.APIPort).String()
	}
	return s, claim, nil
}

// run starts the server's parts in tiers, and stops them from the top down, so
// that each can finish its work on the ones below.
func (s *server) run(ctx context.Context) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	s.end = fail
	network, store, api, controllers := process.NewGroup(fail), process.NewGroup(fail), process.NewGroup(fail), process.NewGroup(fail)
	backups := process.NewGroup(fail)
	if err := s.assemble(controllers.Context); err != nil {
		return err
	}
	nodeMetadata := metadata.Register(controllers.Context, s.cfg, s.kube, s.seat)

	network.Run(s.cluster.FollowEpoch)
	network.Run(s.cluster.Track)
	network.Run(s.balancer.Run)
	network.Run(s.followMigration)
	network.Run(s.announceServers)
	mux := s.routes(network.Context)
	s.cluster.ServeEpoch(mux)
	network.Try(func(ctx context.Context) error { return s.serve(ctx, mux.Within(s.clusterID)) })
	network.Try(s.serveEtcdPort)
	if s.needsBalancer() {
		network.Try(s.serveBalancer)
	}
	store.Try(s.seat.Run)
	for _, program := range s.plane.Programs(s.cluster.SocketURL) {
		home := controllers
		if program.Name == controlplane.APIServer {
			home = api
		}
		home.Run(func(ctx context.Context) { s.runChild(ctx, program) })
	}
	backups.Run(s.onceEnrolled(s.snapshots.Run))
	controllers.Run(s.snapshots.Publish)
	controllers.Run(s.spec.Run)
	controllers.Run(s.followVersions)
	controllers.Run(s.enrol)
	controllers.Run(s.notify)
	controllers.Run(s.members.Run)
	controllers.Run(s.members.Upkeep)
	controllers.Run(s.health.Run)
	controllers.Run(s.health.Heartbeat)
	controllers.Run(s.followTokens)
	controllers.Run(s.renewCertificates)
	controllers.Run(s.onceAPIIsUp(s.deployComponents))
	controllers.Run(nodeMetadata.Run)
	controllers.Try(s.kube.Run)
	controllers.Run(s.onceAPIIsUp((&manifests.Controller{Dir: s.dir.Manifests(), Apply: s.kube.Apply, Cluster: s.cluster}).Run))
	if s.cfg.Disable.Agent {
		controllers.Run(s.onceAPIIsUp(nodeMetadata.StandIn))
	} else {
		controllers.Try(func(ctx context.Context) error { return s.runNode(ctx, s.onceAPIIsUp(nodeMetadata.AwaitRegistration)) })
	}

	<-ctx.Done()
	s.stopping.Store(true)
	logrus.Info("Stopping")
	restarts := errors.Is(context.Cause(ctx), ErrRestart)
	if !restarts { // systemd would go on to kill it
		process.NotifyStopping()
	}
	stepDown := s.stepDown
	if errors.Is(context.Cause(ctx), errFence) {
		stepDown = func() {}
		api.Kill()
		controllers.Kill()
	}
	stepDown() // at once, so that membership changes go on elsewhere
	if api.Context.Err() == nil && !s.canDrain() {
		api.Kill()
	}
	controllers.Stop()
	api.Stop()
	backups.Stop()
	stepDown() // leadership may have come back since
	store.Stop()
	network.Stop()
	if err := process.Failure(ctx); err != nil {
		return err
	}
	if err := s.releases.StoppedInOrder(); err != nil {
		logrus.Warnf("This stop may count as a crash of its release: %v", err)
	}
	if restarts {
		return ErrRestart
	}
	logrus.Info("Stopped")
	return nil
}

// assemble makes the parts that depend on each other. ctx bounds their handlers.
func (s *server) assemble(ctx context.Context) error {
	rest := kube.AnyConfig(s.dir.CA(datadir.ServerCA).Cert, s.dir.Leaf(datadir.Supervisor))
	check, err := kube.ReadyCheck(rest)
	if err != nil {
		return err
	}
	s.balancer = proxy.NewBalancer(s.self.API, func() []string { return s.cluster.Seen.Get().APIServers() }, check)
	rest.Dial = s.balancer.Dial
	if s.kube, err = kube.New(rest, s.cfg.Name); err != nil {
		return err
	}
	s.passwords = password.Register(ctx, s.cluster, s.kube)
	apiReady := func() bool { return s.balancer.Current.Get() != "" }
	s.health = health.Register(ctx, health.Values{Cluster: s.cluster, Kube: s.kube, Thresholds: s.cfg.Heartbeat, APIReady: apiReady, Describe: s.describe})
	s.members = member.Register(ctx, s.cluster, s.kube, member.Repair{NotReady: s.health.NotReady, SteadyAfter: s.cfg.Heartbeat.Unknown})
	s.snapshots = snapshot.New(snapshot.Values{
		Cluster: s.cluster, Kube: s.kube, Settings: s.cfg.Backup, Dir: s.dir, Node: s.cfg.Name, Lineage: state.Fingerprint(s.identity.authorities.ServerCA()), APIReady: apiReady,
	})
	s.spec = &spec.Controller{Values: spec.Values{
		Cluster: s.cluster, Kube: s.kube, Members: s.members, Shelf: s.releases.Shelf, Snapshot: s.snapshots.Save, APIReady: apiReady,
	}}
	staysOut, _ := os.ReadFile(s.dir.StayOut())
	values := seat.Values{StaysOut: string(staysOut), Self: s.self, Etcd: s.etcdOptions(), Cluster: s.cluster, Submit: s.members.Submit, Leave: s.cfg.Disable.Etcd}
	values.Etcd.Current, values.Etcd.Stopping = s.cluster.Current, s.stopping.Load
	if s.identity.state.Founding {
		values.Founded = s.identity.founded
	}
	s.seat = seat.New(values)
	return nil
}

func (s *server) clusterID() membership.ID { return s.cluster.Known().ClusterID }

func (s *server) etcdOptions() etcd.Options {
	return etcd.Options{Dir: s.dir, IP: s.cfg.IP(), LocalIP: s.cfg.LocalIP(), ExposeMetrics: s.cfg.EtcdExposeMetrics, Tuning: s.tuning}
}

// onceEnrolled delays a part until etcd holds the secrets, without which a snapshot is no whole cluster.
func (s *server) onceEnrolled(part func(context.Context)) func(context.Context) {
	return func(ctx context.Context) {
		if _, err := s.enrolled.Await(ctx, func(enrolled bool) bool { return enrolled }); err == nil {
			part(ctx)
		}
	}
}

// onceAPIIsUp delays a part until some Kubernetes API server is ready.
func (s *server) onceAPIIsUp(part func(context.Context)) func(context.Context) {
	return func(ctx context.Context) {
		if _, err := s.balancer.Current.Await(ctx, func(address string) bool { return address != "" }); err == nil {
			part(ctx)
		}
	}
}

func httpsURL(ip netip.Addr, port uint16) string {
	return "https://" + netip.AddrPortFrom(ip, port).String()
}
