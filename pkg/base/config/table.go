package config

import (
	"errors"
	"io/fs"
	"net/netip"
	"slices"
	"time"
)

const (
	configFlag  = "config"
	dataDirFlag = "data-dir"
)

var serverTable = slices.Concat(nodeSettings, serverSettings, backupSettings, k3sSettings)

var agentTable = slices.Concat(nodeSettings, k3sSettings,
	slices.Concat(serverSettings, backupSettings).refused("only servers have this setting; remove it, or run `quorate server`"))

var witnessTable = func() table {
	names := []string{configFlag, dataDirFlag, "debug", "log", "alsologtostderr", "token", "token-file", "server", "node-name", "node-ip", "supervisor-port"}
	isOwn := func(s setting) bool { return slices.Contains(names, s.name) }
	own := slices.DeleteFunc(slices.Clone(serverTable), func(s setting) bool { return !isOwn(s) })
	own.find("supervisor-port").help = "port on which the servers call this witness"
	own.find("node-name").help = "name by which spec.witness knows this witness (default: the host name)"
	own.find("node-ip").help = "address at which the servers call this witness (default: that of the default route)"
	own.find("token").help = "the cluster's agent token"
	return slices.Concat(own, slices.DeleteFunc(slices.Clone(serverTable), isOwn).refused("a witness does not have this setting; remove it"))
}()

// refused lets a command name the settings that it cannot take.
func (t table) refused(why string) (out table) {
	for _, s := range t {
		s.foreign, s.def = true, ""
		s.set = func(*draft, string) error { return errors.New(why) }
		out = append(out, s)
	}
	return out
}

// nodeSettings fill [Node].
var nodeSettings = slices.Concat(
	category("General",
		setting{name: configFlag, aliases: []string{"c"}, env: "CONFIG_FILE", arg: "FILE",
			help: "read settings from FILE and FILE.d/ (default: " + defaultConfigFile + ")",
			// The file has been read by the time that settings are stored.
			binding: binding{scalar, func(*draft, string) error { return nil }}},
		setting{name: dataDirFlag, aliases: []string{"d"}, arg: "DIR",
			help:    "keep state in DIR (default: " + rootDataDir + ", or ~/.quorate if not root)",
			binding: filePath(func(d *draft) *string { return &d.DataDir })},
	),
	category("Logging",
		setting{name: "debug", help: "log at debug level",
			binding: onOff(func(d *draft) *bool { return &d.Log.Debug })},
		setting{name: "v", arg: "LEVEL", def: "0", help: "verbosity of the Kubernetes logs",
			binding: one(parseVerbosity, func(d *draft) *int { return &d.Log.Verbosity })},
		setting{name: "vmodule", arg: "PATTERN=LEVEL,...", help: "verbosity of the Kubernetes logs by source file",
			binding: one(parseVModule, func(d *draft) *string { return &d.Log.VModule })},
		setting{name: "log", aliases: []string{"l"}, arg: "FILE", help: "log to FILE instead of standard error",
			binding: filePath(func(d *draft) *string { return &d.Log.File })},
		setting{name: "alsologtostderr", help: "with --log, log to standard error as well",
			binding: onOff(func(d *draft) *bool { return &d.Log.AlsoStderr })},
	),
	category("Cluster",
		setting{name: "token", aliases: []string{"t"}, arg: "TOKEN",
			help:    "secret with which this host joins (default: a random one for a new cluster)",
			binding: verbatim(func(d *draft) *string { return &d.Token })},
		setting{name: "token-file", arg: "FILE", help: "read the token from FILE",
			binding: filePath(func(d *draft) *string { return &d.tokenFile })},
		setting{name: "server", aliases: []string{"s"}, env: "URL", arg: "URL",
			help: "join the cluster of the server at https://HOST:9345", binding: binding{scalar, setJoinURL}},
	),
	category("Node",
		setting{name: "node-name", arg: "NAME", help: "name of this host's Node (default: the host name)",
			binding: one(parseDNSName, func(d *draft) *string { return &d.Name })},
		setting{name: "with-node-id", help: "add a random, lasting suffix to the Node's name",
			binding: onOff(func(d *draft) *bool { return &d.WithNodeID })},
		setting{name: "node-ip", aliases: []string{"i"}, arg: "IP",
			help:    "this host's address, at most one per family; etcd uses the first (default: that of the default route)",
			binding: many(commaList, parseHostIP, func(d *draft) *[]netip.Addr { return &d.IPs })},
		setting{name: "node-external-ip", arg: "IP", help: "this host's address as seen from outside, at most one per family",
			binding: many(commaList, parseHostIP, func(d *draft) *[]netip.Addr { return &d.ExternalIPs })},
		setting{name: "node-label", arg: "KEY=VALUE", help: "label for the Node when it is first registered",
			binding: binding{commaList, addLabel}},
		setting{name: "node-taint", arg: "KEY[=VALUE]:EFFECT", help: "taint for the Node when it is first registered",
			binding: binding{commaList, addTaint}},
	),
	category("Pods",
		setting{name: "container-runtime-endpoint", arg: "SOCKET", help: "use the host's runtime at SOCKET instead of quorate's containerd",
			binding: one(parseSocket, func(d *draft) *string { return &d.Runtime.Endpoint })},
		setting{name: "private-registry", arg: "FILE", def: DefaultRegistries, help: "registry mirrors and credentials",
			binding: filePath(func(d *draft) *string { return &d.Runtime.Registries })},
		setting{name: "snapshotter", arg: "NAME", help: "overlayfs or native (default: overlayfs where it works)",
			binding: one(parseSnapshotter, func(d *draft) *string { return &d.Runtime.Snapshotter })},
		setting{name: "pause-image", arg: "IMAGE", help: "image that holds each Pod's namespaces (default: a built-in one)",
			binding: one(parseImage, func(d *draft) *string { return &d.Runtime.PauseImage })},
		setting{name: "default-runtime", arg: "NAME", help: "program on the PATH, such as crun, that runs containers in place of the built-in runc",
			binding: one(parseDNSName, func(d *draft) *string { return &d.Runtime.DefaultRuntime })},
		setting{name: "protect-kernel-defaults", help: "refuse to start, rather than change the kernel settings that the kubelet needs",
			binding: onOff(func(d *draft) *bool { return &d.Runtime.ProtectKernelDefaults })},
		setting{name: "resolv-conf", arg: "FILE", help: "resolver file for Pods (default: the host's, if Pods can reach its servers)",
			binding: filePath(func(d *draft) *string { return &d.Runtime.ResolvConf })},
		setting{name: "default-local-storage-path", arg: "DIR",
			help:    "folder for local volumes; a server's also holds for agents that name none (default: storage in each host's data dir)",
			binding: binding{scalar, setStoragePath}},
		setting{name: "flannel-iface", arg: "NAME", help: "interface for traffic between Pods (default: that of the node IP)",
			binding: verbatim(func(d *draft) *string { return &d.Runtime.FlannelInterface })},
		setting{name: "flannel-ipv6-masq", help: "masquerade the Pods' IPv6 traffic, as their IPv4 traffic always is",
			binding: onOff(func(d *draft) *bool { return &d.Runtime.FlannelIPv6Masq })},
		setting{name: "disable-kube-proxy", help: "run no kube-proxy on this host",
			binding: onOff(func(d *draft) *bool { return &d.Runtime.DisableKubeProxy })},
		setting{name: "kubelet-arg", arg: "NAME=VALUE", help: "flag for the kubelet",
			binding: many(verbatimList, kubeletManaged.parseArg, func(d *draft) *[]Arg { return &d.Runtime.KubeletArgs })},
		setting{name: "kube-proxy-arg", arg: "NAME=VALUE", help: "flag for kube-proxy",
			binding: many(verbatimList, parseArg, func(d *draft) *[]Arg { return &d.Runtime.KubeProxyArgs })},
	),
	category("Listeners",
		setting{name: "lb-server-port", arg: "PORT", def: "6444", help: "port of the local balancer in front of the Kubernetes API",
			binding: one(parsePort, func(d *draft) *uint16 { return &d.BalancerPort })},
	),
)

// serverSettings fill the rest of [Server].
var serverSettings = slices.Concat(
	category("Cluster",
		setting{name: "cluster-init", help: "found a cluster, unless the data dir has one or --server is given",
			binding: onOff(func(d *draft) *bool { return &d.ClusterInit })},
		setting{name: "cluster-reset", help: "after a lost quorum, turn this server's member into a cluster of one, and exit",
			binding: onOff(func(d *draft) *bool { return &d.ClusterReset })},
		setting{name: "cluster-reset-restore-path", arg: "PATH", help: "with --cluster-reset, restore a snapshot, or from a folder or s3://BUCKET/FOLDER",
			binding: verbatim(func(d *draft) *string { return &d.Restore.Path })},
		setting{name: "cluster-reset-restore-to", arg: "TIME|REVISION", help: "the point to restore, such as 10m for ten minutes ago (default: the latest)",
			binding: binding{scalar, setRestoreTarget}},
		setting{name: "cluster-reset-copy", help: "with --cluster-reset, make a separate cluster with new keys, which may run beside its source",
			binding: onOff(func(d *draft) *bool { return &d.Restore.Copy })},
		setting{name: "cluster-reset-accept-loss", help: "with --cluster-reset, go ahead although a server or a backup store has newer data or keys",
			binding: onOff(func(d *draft) *bool { return &d.Restore.AcceptLoss })},
		setting{name: "release-source", arg: "DIR|URL", help: "folder or HTTPS mirror with release archives, for upgrades through EtcdCluster",
			binding: binding{scalar, setReleaseSource}},
		setting{name: "secrets-encryption", help: "encrypt Secrets in etcd and its backups (default: as the cluster has recorded, and on in a new one)",
			binding: choice(func(d *draft) *Choice { return &d.SecretsEncryption })},
		setting{name: "agent-token", arg: "TOKEN", help: "secret that admits agents only (default: a random one)",
			binding: verbatim(func(d *draft) *string { return &d.AgentToken })},
		setting{name: "agent-token-file", arg: "FILE", help: "read the agent token from FILE",
			binding: filePath(func(d *draft) *string { return &d.agentTokenFile })},
	),
	category("Listeners",
		setting{name: "bind-address", arg: "IP",
			help:    "address of the Kubernetes API and the server API (default: all, or the node IP where servers share a host)",
			binding: one(parseIP, func(d *draft) *netip.Addr { return &d.BindAddress })},
		setting{name: "https-listen-port", arg: "PORT", def: "6443", help: "port of the Kubernetes API",
			binding: one(parsePort, func(d *draft) *uint16 { return &d.APIPort })},
		setting{name: "supervisor-port", arg: "PORT", def: "9345", help: "port of the server API, which others join through",
			binding: one(parsePort, func(d *draft) *uint16 { return &d.ServerPort })},
		setting{name: "advertise-address", arg: "IP",
			help:    "address at which the cluster reaches this Kubernetes API (default: the external IP, else the node IP)",
			binding: one(parseHostIP, func(d *draft) *netip.Addr { return &d.advertise.addr })},
		setting{name: "advertise-port", arg: "PORT", help: "port that goes with --advertise-address, the same on all servers (default: --https-listen-port)",
			binding: one(parseOptionalPort, func(d *draft) *uint16 { return &d.advertise.port })},
		setting{name: "tls-san", arg: "NAME|IP", help: "further name or address for the serving certificates",
			binding: many(commaList, parseSAN, func(d *draft) *[]string { return &d.TLSSANs })},
		setting{name: "api-vip", arg: "IP", help: "free address on the servers' link that is kept on one ready server, at most one per family",
			binding: many(commaList, parseHostIP, func(d *draft) *[]netip.Addr { return &d.APIVIPs })},
		setting{name: "api-vip-interface", arg: "NAME", help: "interface for --api-vip (default: the one whose subnet holds it)",
			binding: verbatim(func(d *draft) *string { return &d.APIVIPInterface })},
		setting{name: "etcd-expose-metrics", help: "serve etcd's plain-text metrics on the node IP as well",
			binding: onOff(func(d *draft) *bool { return &d.EtcdExposeMetrics })},
	),
	category("Network",
		setting{name: "cluster-cidr", arg: "CIDR",
			help:    "range for Pods, at most one per family (default: " + clusterCIDRv4 + ", or " + clusterCIDRv6 + ")",
			binding: many(commaList, parseCIDR, func(d *draft) *[]netip.Prefix { return &d.Network.ClusterCIDRs })},
		setting{name: "service-cidr", arg: "CIDR",
			help:    "range for Services, at most one per family (default: " + serviceCIDRv4 + ", or " + serviceCIDRv6 + ")",
			binding: many(commaList, parseCIDR, func(d *draft) *[]netip.Prefix { return &d.Network.ServiceCIDRs })},
		setting{name: "cluster-dns", arg: "IP", help: "address of the DNS Service (default: the tenth of each service range)",
			binding: many(commaList, parseHostIP, func(d *draft) *[]netip.Addr { return &d.Network.ClusterDNS })},
		setting{name: "cluster-domain", arg: "DOMAIN", def: "cluster.local", help: "DNS domain of the cluster",
			binding: one(parseDNSName, func(d *draft) *string { return &d.Network.ClusterDomain })},
		setting{name: "flannel-backend", arg: "NAME", def: string(FlannelVXLAN), help: "vxlan, host-gw, or none to deploy your own network plugin",
			binding: one(parseFlannel, func(d *draft) *FlannelBackend { return &d.Network.Flannel })},
		setting{name: "service-node-port-range", arg: "LOW-HIGH", def: "30000-32767", help: "ports for NodePort Services",
			binding: one(parsePortRange, func(d *draft) *string { return &d.Network.NodePortRange })},
	),
	category("Member health",
		setting{name: "etcd-member-heartbeat-interval", arg: "DURATION", def: "10s", help: "how often the member renews its Lease",
			binding: one(parseDuration, func(d *draft) *time.Duration { return &d.Heartbeat.Interval })},
		setting{name: "etcd-member-unknown-threshold", arg: "DURATION", def: "1m", help: "how long without a renewal makes a member Unknown",
			binding: one(parseDuration, func(d *draft) *time.Duration { return &d.Heartbeat.Unknown })},
		setting{name: "etcd-member-notready-threshold", arg: "DURATION", def: "5m", help: "how much longer makes it NotReady",
			binding: one(parseDuration, func(d *draft) *time.Duration { return &d.Heartbeat.NotReady })},
		setting{name: "etcd-hash-check-interval", arg: "DURATION", def: "2m", help: "how often the leader compares the members' contents; 0 for never",
			binding: one(parseOptionalDuration, func(d *draft) *time.Duration { return &d.HashCheckInterval })},
	),
	category("Kubeconfig",
		setting{name: "write-kubeconfig", aliases: []string{"o"}, env: "KUBECONFIG_OUTPUT", arg: "FILE",
			help:    "copy the admin kubeconfig to FILE (default: " + defaultKubeconfig + ", for root with the default data dir)",
			binding: filePath(func(d *draft) *string { return &d.Kubeconfig.Path })},
		setting{name: "write-kubeconfig-mode", env: "KUBECONFIG_MODE", arg: "MODE", def: "0600", help: "octal permissions of that copy",
			binding: one(parseMode, func(d *draft) *fs.FileMode { return &d.Kubeconfig.Mode })},
		setting{name: "write-kubeconfig-group", env: "KUBECONFIG_GROUP", arg: "GROUP", help: "group of that copy, by name or number",
			binding: verbatim(func(d *draft) *string { return &d.kubeconfigGroup })},
	),
	category("Roles",
		setting{name: "disable", arg: "NAME", help: "turn off an add-on, coredns, flannel or kube-proxy",
			binding: binding{commaList, disablePart}},
		setting{name: "enable", arg: "NAME", help: "turn on an add-on in a cluster that was founded without it",
			binding: many(commaList, parseAddon, func(d *draft) *[]Addon { return &d.Addons.Enable })},
		setting{name: "disable-agent", help: "run no Pods on this server",
			binding: onOff(func(d *draft) *bool { return &d.Disable.Agent })},
		setting{name: "disable-etcd", help: "have no etcd member, and reach etcd through the other servers",
			binding: onOff(func(d *draft) *bool { return &d.Disable.Etcd })},
		setting{name: "disable-apiserver", help: "run no kube-apiserver",
			binding: onOff(func(d *draft) *bool { return &d.Disable.APIServer })},
		setting{name: "disable-controller-manager", help: "run no kube-controller-manager",
			binding: onOff(func(d *draft) *bool { return &d.Disable.ControllerManager })},
		setting{name: "disable-scheduler", help: "run no kube-scheduler",
			binding: onOff(func(d *draft) *bool { return &d.Disable.Scheduler })},
	),
	category("Passed through",
		setting{name: "etcd-arg", arg: "NAME=VALUE", help: "flag for etcd",
			binding: many(verbatimList, etcdManaged.parseArg, func(d *draft) *[]Arg { return &d.Args.Etcd })},
		setting{name: "kube-apiserver-arg", arg: "NAME=VALUE", help: "flag for kube-apiserver",
			binding: many(verbatimList, apiServerManaged.parseArg, func(d *draft) *[]Arg { return &d.Args.APIServer })},
		setting{name: "kube-controller-manager-arg", aliases: []string{"kube-controller-arg"}, arg: "NAME=VALUE",
			help:    "flag for kube-controller-manager",
			binding: many(verbatimList, parseArg, func(d *draft) *[]Arg { return &d.Args.ControllerManager })},
		setting{name: "kube-scheduler-arg", arg: "NAME=VALUE", help: "flag for kube-scheduler",
			binding: many(verbatimList, parseArg, func(d *draft) *[]Arg { return &d.Args.Scheduler })},
	),
)
