// Package agent wires `quorate agent` together: a node, and a balancer in
// front of all the servers that it has heard of.
package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/addons/netpol"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/base/version"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/etcd/proxy"
	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/kube/node"
	"quorate.dev/quorate/pkg/rollout/agents"
)

// followInterval is how soon an agent learns of a new server or of its orders, and soonInterval the same while it expects more.
const (
	followInterval = 10 * time.Second
	soonInterval   = time.Second
)

// ErrRestart is Run's request to be started again as the same process, with release.Restart.
var ErrRestart = errors.New("the agent restarts itself")

// state is what an agent remembers.
type state struct {
	Node string `json:"node"`
	// Password proves that this host is the one that enrolled under that name.
	Password string        `json:"password"`
	Settings config.Shared `json:"settings"`
	// Servers is empty until it has enrolled.
	Servers   []model.Server  `json:"servers"`
	Migration model.Migration `json:"migration,omitzero"`
	// CAHashes are those by which tokens have pinned its cluster.
	CAHashes []string `json:"caHashes,omitempty"`
	// Addons are those that run, as a server last said. It is nil until one has.
	Addons []config.Addon `json:"addons,omitzero"`
	// Witness is set if a server last said that this agent is the witness.
	Witness bool `json:"witness,omitempty"`
}

func (s state) urls() []string { return model.Roster{Servers: s.Servers}.URLs("") }

type agent struct {
	cfg      *config.Node
	dir      datadir.Dir
	state    watched.Value[state]
	saving   sync.Mutex
	balancer *proxy.Balancer
	// news fires when the servers have something new to say.
	news watched.Trigger
	// joinIsSound is set once --server is known not to lead to the cluster of an aborted export.
	joinIsSound atomic.Bool
	// leftOut is set while the servers answer only with CAs that this agent does not know.
	leftOut    watched.Value[bool]
	leftOutLog logging.Once
	// end stops the agent for a cause.
	end context.CancelCauseFunc

	releases *release.Host
	onTrial  atomic.Bool
	// lastExit is when one of the node's programs last ended.
	lastExit watched.Value[time.Time]
	// trust is the digest of the CAs that the programs have started with. It and the orders belong to follow.
	trust     string
	orders    agents.Orders
	hasOrders bool
}

// Run runs an agent until ctx ends. Its Pods keep running after that.
func Run(ctx context.Context, cfg *config.Node) error {
	claim, err := datadir.Open(datadir.Dir(cfg.DataDir))
	if err != nil {
		return err
	}
	defer claim.Close()
	if cfg.WithNodeID {
		cfg.Name += "-" + claim.ID[:8]
	}
	a := &agent{cfg: cfg, dir: claim.Dir, news: watched.NewTrigger()}
	if err := a.preflight(ctx); err != nil {
		return err
	}
	log, err := logging.Setup(cfg.Log, cfg.Warnings...)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	process.ShieldFromOOM()

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	network, pods := process.NewGroup(fail), process.NewGroup(fail)
	if a.end = fail; a.onTrial.Load() {
		network.Try(a.seeTrialThrough)
	}
	pods.Try(func(ctx context.Context) error { return a.run(ctx, claim, network) })
	<-ctx.Done()
	restarts := errors.Is(context.Cause(ctx), ErrRestart)
	if !restarts { // systemd would go on to kill it
		process.NotifyStopping()
	}
	pods.Stop()
	if network.Stop(); restarts {
		return ErrRestart
	}
	return process.Failure(ctx)
}

func (a *agent) preflight(ctx context.Context) error {
	if datadir.Exists(a.dir.State()) {
		return fmt.Errorf("data dir %s is a server's; run `quorate server`, or uninstall that first", a.dir)
	}
	s, err := datadir.ReadJSON[state](a.statePath())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if len(s.Servers) > 0 && s.Node != a.cfg.Name {
		return fmt.Errorf("data dir %s belongs to Node %s, not %s; start with --node-name %s, or give another --data-dir", a.dir, s.Node, a.cfg.Name, s.Node)
	}
	a.state.Set(s)
	a.releases = &release.Host{Store: release.Store{Dir: a.dir}, Origin: servers{a}}
	running, err := a.releases.Store.State()
	if err != nil {
		return err
	}
	a.onTrial.Store(running.Trial && running.Current == version.Quorate)
	var problems config.Problems
	problems.Add(node.Preflight(ctx, a.cfg, s.Settings.Flannel), node.Ports(a.cfg).Check())
	return problems.Err()
}

func (a *agent) run(ctx context.Context, claim *datadir.Claim, network *process.Group) error {
	// The certificates may be due, and only the destination of a move able to renew them.
	network.Run(func(ctx context.Context) {
		if _, err := a.state.Await(ctx, func(s state) bool { return len(s.Servers) > 0 }); err == nil {
			a.watch(ctx)
		}
	})
	network.Run(a.beWitness)
	confirmed, err := a.establish(ctx, claim)
	if err != nil {
		return err
	}
	if a.trust, err = a.trustOnDisk(); err != nil {
		return err
	}
	logrus.Infof("Starting quorate %s as agent %s on %s, with data in %s", version.Quorate, a.cfg.Name, a.cfg.IP(), a.dir)
	rest := kube.AnyConfig(a.dir.NodeCA(datadir.ServerCA), a.dir.NodeCert(datadir.KubeletClient))
	check, err := kube.ReadyCheck(rest)
	if err != nil {
		return err
	}
	alive, err := kube.AliveCheck(rest)
	if err != nil {
		return err
	}
	l, err := proxy.Listen(node.Balancer(a.cfg), "the API balancer")
	if err != nil {
		return err
	}
	balancer := proxy.NewBalancer("", a.apiServers, check, alive)
	a.balancer = balancer
	network.Run(balancer.Run)
	network.Run(func(ctx context.Context) { balancer.Serve(ctx, l) })
	network.Run(a.report)
	if confirmed {
		if err := a.awaitAddons(ctx); err != nil {
			return err
		}
	}
	network.Try(func(ctx context.Context) error { return a.follow(ctx, confirmed) })
	network.Run(a.keepVolumes)
	network.Try(a.observe)
	return node.Run(ctx, node.Values{
		Config: a.cfg, Settings: a.state.Get().Settings, MayRegister: func(context.Context) {}, Notify: a.noteExit,
		Policies: netpol.OnNode(a.runs(config.NetworkPolicy)),
		Started: func() {
			logrus.Info("quorate agent is ready")
			process.NotifyReady()
		},
	})
}

// report keeps the status text saying which API server is in use.
func (a *agent) report(ctx context.Context) {
	for {
		address, changed := a.balancer.Current.Watch()
		leftOut, news := a.leftOut.Watch()
		if leftOut {
			process.NotifyStatus(errLeftOut.Error())
		} else if address == "" {
			process.NotifyStatus("no Kubernetes API server is ready; running Pods carry on")
		} else {
			logrus.Infof("Using the Kubernetes API at %s", address)
			process.NotifyStatus("using the Kubernetes API at " + address)
		}
		select {
		case <-changed:
		case <-news:
		case <-ctx.Done():
			return
		}
	}
}

// apiServers lists the servers' own addresses, in random order so
// that agents spread out, and then --server's host, which may be a load balancer.
func (a *agent) apiServers() (addresses []string) {
	var port string
	for _, s := range a.state.Get().Servers {
		if s.API != "" {
			addresses = append(addresses, s.API)
			_, port, _ = net.SplitHostPort(s.API)
		}
	}
	rand.Shuffle(len(addresses), func(i, j int) { addresses[i], addresses[j] = addresses[j], addresses[i] })
	if u, err := url.Parse(a.joinURL()); err == nil && u.Host != "" && port != "" {
		// While it is in use it is left out, so that the balancer goes back to a listed server when it can.
		if address := net.JoinHostPort(u.Hostname(), port); address != a.balancer.Current.Get() {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

func (a *agent) serverURLs() []string {
	urls := a.state.Get().urls()
	if join := a.joinURL(); join != "" && !slices.Contains(urls, join) {
		urls = append(urls, join)
	}
	return urls
}

func (a *agent) joinURL() string {
	if len(a.state.Get().Migration.Revoked) > 0 && !a.joinIsSound.Load() {
		return ""
	}
	return a.cfg.JoinURL
}

func (a *agent) statePath() string { return a.dir.Agent("state.json") }

func (a *agent) update(change func(*state)) error {
	a.saving.Lock()
	defer a.saving.Unlock()
	s := a.state.Get()
	change(&s)
	a.state.Set(s)
	return datadir.WriteJSON(a.statePath(), s)
}
