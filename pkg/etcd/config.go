package etcd

import (
	"cmp"
	"flag"
	"fmt"
	"net/netip"
	"net/url"
	"runtime"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/pkg/v3/flags"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/failpoint"
	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// etcd's ports, which are K3s's.
const (
	ClientPort  = 2379
	PeerPort    = 2380
	MetricsPort = 2381
	// HTTPPort takes HTTP off ClientPort, where gRPC then runs natively and faster.
	HTTPPort = 2382
)

// Options says how to run a member.
type Options struct {
	Dir datadir.Dir
	// IP is the address for peers and clients, and LocalIP that for this host alone.
	IP, LocalIP   netip.Addr
	ExposeMetrics bool
	Tuning        Tuning

	// Current reports whether a cluster's data may be served. Until it says so,
	// the member takes part in raft and turns clients away.
	Current func(cluster quorum.ID) bool
	// Stopping reports whether the server has begun to stop, so that the leader stops counting on its vote.
	Stopping func() bool
	// Witness, if set, tells probes how the member stands with the witness.
	Witness func() quorum.Witnessed

	Name string
	// Join is the member list, this member included, for the first start of a
	// member that joins. Otherwise a folder without a log founds a cluster.
	Join quorum.Members
}

// PeerURL returns the URL at which a member on ip hears its peers.
func PeerURL(ip netip.Addr) string { return endpoint("https", ip, PeerPort)[0].String() }

// ClientURL returns the URL at which a member on ip hears its clients.
func ClientURL(ip netip.Addr) string { return endpoint("https", ip, ClientPort)[0].String() }

func endpoint(scheme string, ip netip.Addr, port uint16) []url.URL {
	return []url.URL{{Scheme: scheme, Host: netip.AddrPortFrom(ip, port).String()}}
}

// Listeners returns the addresses that the member binds.
func (o Options) Listeners() []netip.AddrPort {
	return []netip.AddrPort{
		netip.AddrPortFrom(o.IP, ClientPort), netip.AddrPortFrom(o.IP, PeerPort),
		netip.AddrPortFrom(o.LocalIP, MetricsPort), netip.AddrPortFrom(o.LocalIP, HTTPPort),
	}
}

// Tuning is etcd's settings, with the operator's arguments applied.
type Tuning struct{ config embed.Config }

// Tune reads --etcd-arg. Call it before any member runs: some of etcd's flags set globals.
func Tune(args []config.Arg) (Tuning, error) {
	cfg := embed.NewConfig()
	set := flag.NewFlagSet("etcd", flag.ContinueOnError)
	cfg.AddFlags(set) // first, because it resets the fields that it binds
	cfg.EnableGRPCGateway = false
	cfg.WatchProgressNotifyInterval = 5 * time.Second
	cfg.BackendBatchInterval = idleCommitInterval
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop()) // Validate warns of defaults that embedConfig replaces
	if err := applyArgs(cfg, set, args); err != nil {
		return Tuning{}, err
	}
	if cfg.EnablePprof {
		runtime.MemProfileRate = cmp.Or(runtime.MemProfileRate, 512<<10) // Go's default, which main has turned off
	}
	limitCompactionBatch(cfg)
	if err := cfg.Validate(); err != nil {
		return Tuning{}, fmt.Errorf("etcd refuses its settings: %w; correct --etcd-arg", err)
	}
	return Tuning{*cfg}, nil
}

// limitCompactionBatch keeps a compaction from filling the quota. It copies the values beside those that it deletes,
// and frees their old pages only after each batch. So the largest batch must fit into the room that Events leave.
func limitCompactionBatch(cfg *embed.Config) {
	const etcdBatch, etcdSleep = 1000, 10 * time.Millisecond
	batch := max(10, Quota(cfg.QuotaBackendBytes)*3/16/int64(max(1, cfg.MaxRequestBytes)))
	if cfg.CompactionBatchLimit == 0 && batch < etcdBatch {
		cfg.CompactionBatchLimit, cfg.CompactionSleepInterval = int(batch), cmp.Or(cfg.CompactionSleepInterval, etcdSleep/2)
	}
}

func (o Options) embedConfig() *embed.Config {
	cfg := new(o.Tuning.config)
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(logging.Zap("etcd").WithOptions(zap.Hooks(Folder{o.Dir}.markOnLostEntries)))
	cfg.StrictReconfigCheck = !failpoint.Off("quorum-rule")
	cfg.Name, cfg.Dir = o.Name, o.Dir.Etcd()
	cfg.ListenPeerUrls = endpoint("https", o.IP, PeerPort)
	cfg.AdvertisePeerUrls = cfg.ListenPeerUrls
	cfg.ListenClientUrls = endpoint("https", o.IP, ClientPort)
	cfg.AdvertiseClientUrls = cfg.ListenClientUrls
	cfg.ListenClientHttpUrls = endpoint("https", o.LocalIP, HTTPPort)
	if len(cfg.ListenMetricsUrls) == 0 {
		cfg.ListenMetricsUrls = endpoint("http", o.LocalIP, MetricsPort)
		if o.ExposeMetrics && o.IP != o.LocalIP {
			cfg.ListenMetricsUrls = append(cfg.ListenMetricsUrls, endpoint("http", o.IP, MetricsPort)...)
		}
	}
	cfg.ClientTLSInfo = mutualTLS(o.Dir.CA(datadir.EtcdServerCA), o.Dir.Leaf(datadir.EtcdServing))
	cfg.PeerTLSInfo = mutualTLS(o.Dir.CA(datadir.EtcdPeerCA), o.Dir.Leaf(datadir.EtcdPeer))
	// Only servers hold certificates from the peer CA, and a host with several
	// addresses may call from any of them.
	cfg.PeerTLSInfo.SkipClientSANVerify = true

	cfg.InitialCluster = o.Name + "=" + PeerURL(o.IP)
	cfg.InitialClusterToken = o.Name // IDs derive from it, so no two clusters share them
	if len(o.Join) > 0 {
		var entries []string
		for _, m := range o.Join {
			entries = append(entries, m.String()+"="+m.PeerURL)
		}
		cfg.InitialCluster, cfg.ClusterState = strings.Join(entries, ","), embed.ClusterStateFlagExisting
	}
	return cfg
}

func mutualTLS(ca, leaf datadir.KeyPair) transport.TLSInfo {
	return transport.TLSInfo{CertFile: leaf.Cert, KeyFile: leaf.Key, TrustedCAFile: ca.Cert, ClientCertAuth: true}
}

// inertArgs are flags that etcd would accept here and not act on.
var inertArgs = []string{
	"cors", "host-whitelist", "client-cert-allowed-hostname", "peer-cert-allowed-cn", "peer-cert-allowed-hostname",
	"logger", "log-level", "log-format", "enable-log-rotation", "log-rotation-config-json",
}

func applyArgs(cfg *embed.Config, set *flag.FlagSet, args []config.Arg) error {
	for _, arg := range args {
		if set.Lookup(arg.Name) == nil {
			return fmt.Errorf("--etcd-arg %s: etcd has no such flag; correct or remove it", arg.Name)
		}
		if slices.Contains(inertArgs, arg.Name) {
			return fmt.Errorf("--etcd-arg %s has no effect on an embedded member; remove it (--debug shows etcd's whole log)", arg.Name)
		}
		if err := set.Set(arg.Name, arg.Value); err != nil {
			return fmt.Errorf("--etcd-arg %s: etcd cannot read its value (%w); correct it", arg.Name, err)
		}
		// etcd's own main copies these few by hand.
		switch arg.Name {
		case "cipher-suites":
			cfg.CipherSuites = flags.StringsFromFlag(set, arg.Name)
		case "listen-metrics-urls":
			cfg.ListenMetricsUrls = flags.UniqueURLsFromFlag(set, arg.Name)
		case "max-concurrent-streams":
			cfg.MaxConcurrentStreams = flags.Uint32FromFlag(set, arg.Name)
		}
	}
	return nil
}
