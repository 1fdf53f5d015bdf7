// Package server wires a quorate server together: which parts run, and in what
// order they start and stop. It decides nothing itself.
package server

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/addons"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/noproxy"
	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/base/version"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/cluster/join"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/cluster/vip"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/kube/controlplane"
	"quorate.dev/quorate/pkg/membership/own/ownplan"
	"quorate.dev/quorate/pkg/recovery"
)

// ErrRestart is Run's request to be started again as the same process, with release.Restart.
var ErrRestart = errors.New("the server restarts itself")

// errFence restarts a server at once: requests that are under way could no longer succeed.
var errFence = fmt.Errorf("%w: its fence has changed", ErrRestart)

// host is what a server knows before any of its parts runs.
type host struct {
	cfg    *config.Server
	dir    datadir.Dir
	plane  controlplane.ControlPlane
	tuning etcd.Tuning
	// stored is what the state files held at the start.
	stored  state.Contents
	self    model.Server
	id      identity.Stored
	cluster *cluster.Cluster
}

// Run runs a server until ctx ends, and then stops it cleanly. Anything wrong
// with cfg or the host is reported before the data dir is touched.
func Run(ctx context.Context, cfg *config.Server) error {
	noproxy.ExemptAddresses()
	if cfg.ClusterReset {
		return recovery.Reset(ctx, cfg, os.Stdin, os.Stdout)
	}
	claim, err := datadir.Open(datadir.Dir(cfg.DataDir))
	if err != nil {
		return err
	}
	defer claim.Close()
	h, boot, err := inspect(ctx, cfg, claim)
	if err != nil {
		return err
	}
	log, err := logging.Setup(cfg.Log, cfg.Warnings...)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	if !cfg.SharesHost() {
		process.ShieldFromOOM()
	}
	if h.id, err = h.establish(ctx, claim, boot); err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	logrus.Infof("Starting quorate %s as Node %s on %s, with data in %s", version.Quorate, cfg.Name, cfg.IP(), h.dir)
	if err := h.connect(); err != nil {
		return err
	}
	defer h.cluster.Close()
	if boot == ownplan.Fenced {
		return runFenced(ctx, h)
	}
	if _, err := (etcd.Folder{Dir: h.dir}).Unstage(h.cluster.Known().ClusterID); err != nil {
		return err
	}
	return runParts(ctx, h)
}

// inspect finds out how the server boots, and whether it can. It writes nothing.
func inspect(ctx context.Context, cfg *config.Server, claim *datadir.Claim) (h *host, boot ownplan.Boot, err error) {
	if cfg.WithNodeID {
		cfg.Name += "-" + claim.ID[:8]
	}
	h = &host{cfg: cfg, dir: claim.Dir, plane: controlplane.New(cfg)}
	// An interrupted restore may have left any file half way, and Begin says so.
	if h.stored, err = state.Open(h.dir).Read(); err != nil && !h.stored.Restoring {
		return nil, "", err
	}
	if boot, err = ownplan.Begin(h.dir, h.stored, ownplan.Disk{Log: etcd.Folder{Dir: h.dir}.HasLog()}, cfg.JoinURL); err != nil {
		return nil, "", err
	}
	installed, own := release.Store{Dir: h.dir}, release.Own()
	running, err := installed.State()
	if err != nil {
		return nil, "", err
	}
	if err := installed.CheckOwn(); err != nil {
		return nil, "", err
	}
	h.self = model.Server{
		Node: cfg.Name, ID: claim.ID, URL: httpsURL(h.plane.HostIP(), cfg.ServerPort),
		Version: own.Quorate, Kubernetes: own.Kubernetes, Etcd: own.Etcd, OnTrial: running.Trial, Failover: true,
	}
	if !cfg.Disable.APIServer {
		h.self.API = netip.AddrPortFrom(h.plane.HostIP(), cfg.APIPort).String()
		h.self.Metrics, h.self.ServiceKey = !h.plane.HasEgressSelector(), h.plane.ServiceKey()
	}
	return h, boot, h.preflight(ctx)
}

func (h *host) establish(ctx context.Context, claim *datadir.Claim, boot ownplan.Boot) (identity.Stored, error) {
	switch boot {
	case ownplan.Found:
		if err := vip.Check(ctx, h.cfg, nil); err != nil {
			return identity.Stored{}, err
		}
		return identity.Found(ctx, h.cfg, claim)
	case ownplan.Join:
		request := serverapi.JoinRequest{Node: h.self.Node, ID: h.self.ID, Hosts: h.servedHosts(), Disable: addons.ChoiceOf(h.cfg).Disable}
		admitted, err := join.Call(ctx, &h.cfg.Node, serverapi.Admit, request)
		if err == nil {
			err = vip.Check(ctx, h.cfg, admitted.Secrets.Trusted(datadir.ServerCA))
		}
		if err != nil {
			return identity.Stored{}, err
		}
		id, err := identity.Join(h.cfg, claim, admitted)
		if err == nil {
			join.WarnIfUnpinned(&h.cfg.Node)
		}
		return id, err
	default:
		id, err := identity.Resume(ctx, h.cfg, claim, h.stored)
		if err == nil && boot != ownplan.Fenced {
			err = vip.Check(ctx, h.cfg, id.Secrets.Trusted(datadir.ServerCA))
		}
		return id, err
	}
}

// connect writes what the children and this host's commands need, and starts the etcd proxy.
func (h *host) connect() (err error) {
	cfg := h.cfg
	cfg.Backup = h.id.Stores(cfg.Backup)
	if h.id.Copied && cfg.JoinURL != "" {
		logrus.Info("This server began a copy, so it ignores --server, which may name the source")
		cfg.JoinURL = ""
	}
	if _, err := h.plane.EnsureCredentials(h.id.Issuer(), time.Now()); err != nil {
		return err
	}
	if _, err := h.plane.WriteEncryptionConfig(h.id.Secrets.SecretsKeys(), h.id.Settings.SecretsEncryption); err != nil {
		return err
	}
	endpoints := datadir.Endpoints{Etcd: etcd.ClientURL(cfg.LocalIP()), ServerAPI: httpsURL(h.plane.OwnIP(), cfg.ServerPort)}
	if err := errors.Join(h.dir.SetEndpoints(endpoints), datadir.WriteJSON(h.dir.BackupSettings(), cfg.Backup), vip.Accept(cfg)); err != nil {
		return err
	}
	h.cluster, err = cluster.Connect(h.dir, cfg.JoinURL)
	return err
}

// servedHosts returns the names and addresses by which clients know this server.
func (h *host) servedHosts() []string { return h.plane.Leaves()[datadir.APIServerServing].Hosts }

func (h *host) etcdOptions() etcd.Options {
	return etcd.Options{Dir: h.dir, IP: h.cfg.IP(), LocalIP: h.cfg.LocalIP(), ExposeMetrics: h.cfg.EtcdExposeMetrics, Tuning: h.tuning}
}

func httpsURL(ip netip.Addr, port uint16) string {
	return "https://" + netip.AddrPortFrom(ip, port).String()
}
