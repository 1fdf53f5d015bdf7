package config

import (
	"io/fs"
	"net/netip"
	"slices"
	"time"
)

// Server is everything `quorate server` was told, checked and with defaults filled in.
type Server struct {
	Node
	Network Network

	// ClusterInit asks for a new cluster. It is also what happens without JoinURL.
	ClusterInit bool
	// AgentToken is the password for agents, or empty for a random one.
	AgentToken string

	// BindAddress is where the Kubernetes API and the server API listen.
	BindAddress netip.Addr
	// APIPort is the Kubernetes API's port, and ServerPort the server API's.
	APIPort, ServerPort uint16
	// Advertise is the Kubernetes API's address for the rest of the cluster.
	Advertise netip.AddrPort
	// TLSSANs are further names and addresses for the serving certificates.
	TLSSANs []string
	// APIVIPs move to a ready server. APIVIPInterface is their interface, or empty to go by the subnet.
	APIVIPs         []netip.Addr
	APIVIPInterface string

	Kubeconfig Kubeconfig
	Disable    Disable
	Addons     AddonChoice
	Args       Args

	// EtcdExposeMetrics serves etcd's plain-text metrics on the node IP as well.
	EtcdExposeMetrics bool
	// SecretsEncryption encrypts Secrets in etcd. If it is unset, the server does as its cluster does.
	SecretsEncryption Choice
	Heartbeat         Heartbeat
	// HashCheckInterval is how often the members' contents are compared, or zero for never.
	HashCheckInterval time.Duration

	// ClusterReset asks to turn this server's member into a cluster of one, and exit.
	ClusterReset bool
	// ReleaseSource is a folder or an HTTPS URL with release archives, or empty.
	ReleaseSource string
	Restore       Restore
	Backup        Backup
}

// Heartbeat says how often members renew their Leases, and what silence means.
type Heartbeat struct {
	Interval time.Duration
	// A member is Unknown after this long without a renewal, and NotReady after that much more.
	Unknown, NotReady time.Duration
}

// Node holds the settings that every quorate process on a host has.
type Node struct {
	// DataDir is an absolute path.
	DataDir string
	// Name is the name of this host's Node.
	Name string
	// WithNodeID asks for a random suffix on Name, kept in the data dir.
	WithNodeID bool
	// IPs holds one address, or one of each family. etcd uses the first.
	IPs         []netip.Addr
	ExternalIPs []netip.Addr
	// Labels and Taints go on the Node when it is first registered.
	Labels map[string]string
	Taints []Taint

	// Token is the token as given, in any of its forms, or empty.
	Token string
	// JoinURL is the server API to join through, as https://HOST:PORT, or empty.
	JoinURL string
	// JoinNote is set when JoinURL differs from what was typed, for errors to add.
	JoinNote string
	// BalancerPort is the port of the local balancer in front of the Kubernetes API.
	BalancerPort uint16

	// StoragePath is the folder for local volumes, or empty for the default.
	StoragePath string

	Runtime Runtime
	Log     Log
	// Warnings are about settings that were accepted, but do less than they say.
	Warnings []string
}

// DefaultRegistries is where registries.yaml is looked for.
const DefaultRegistries = "/etc/quorate/registries.yaml"

// Runtime says how a host runs Pods.
type Runtime struct {
	// Endpoint is the socket of the host's own runtime, or empty for quorate's containerd.
	Endpoint string
	// Registries is the path of registries.yaml.
	Registries string
	// ResolvConf is the resolver file for Pods, or empty to pick one.
	ResolvConf                 string
	FlannelInterface           string
	FlannelIPv6Masq            bool
	DisableKubeProxy           bool
	KubeletArgs, KubeProxyArgs []Arg
	// ProtectKernelDefaults has the kubelet check the kernel's settings instead of changing them.
	ProtectKernelDefaults bool
	// Snapshotter, PauseImage and DefaultRuntime are for quorate's containerd. Each is empty for its default.
	Snapshotter, PauseImage, DefaultRuntime string
}

// FlannelBackend says how Pods on different hosts reach each other.
type FlannelBackend string

// The backends. With FlannelNone the operator deploys a network plugin.
const (
	FlannelVXLAN  FlannelBackend = "vxlan"
	FlannelHostGW FlannelBackend = "host-gw"
	FlannelNone   FlannelBackend = "none"
)

// Taint is one --node-taint.
type Taint struct{ Key, Value, Effect string }

// Network holds the cluster's address ranges.
type Network struct {
	ClusterCIDRs  []netip.Prefix
	ServiceCIDRs  []netip.Prefix
	ClusterDNS    []netip.Addr
	ClusterDomain string
	// NodePortRange is LOW-HIGH.
	NodePortRange string
	Flannel       FlannelBackend
}

// Kubeconfig says where a further copy of the admin kubeconfig goes.
type Kubeconfig struct {
	// Path is empty if no copy is wanted.
	Path string
	Mode fs.FileMode
	// GID is -1 to leave the group alone.
	GID int
}

// Disable lists the parts that a server does not run.
type Disable struct {
	Agent, Etcd, APIServer, ControllerManager, Scheduler, CoreDNS bool
}

// Args holds the flags passed through to etcd and Kubernetes.
type Args struct {
	Etcd, APIServer, ControllerManager, Scheduler []Arg
}

// Arg is one passed-through flag, without its dashes. A bare name has the value "true".
type Arg struct{ Name, Value string }

// Log says how much is logged, and where.
type Log struct {
	Debug bool
	// Verbosity and VModule are klog's -v and --vmodule.
	Verbosity int
	VModule   string
	// File, if set, takes the log instead of standard error, or as well with AlsoStderr.
	File       string
	AlsoStderr bool
}

// IP returns the address that etcd and the other servers use for this host.
func (n *Node) IP() netip.Addr { return n.IPs[0] }

// AllIPs returns the host's addresses, the external ones too.
func (n *Node) AllIPs() []netip.Addr { return slices.Concat(n.IPs, n.ExternalIPs) }

// SharesHost reports whether the server must keep to its node IP and its data
// dir, so that others can run beside it.
func (s *Server) SharesHost() bool { return s.Disable.Agent && s.IP().IsLoopback() }

// LocalIP returns the address for listeners that only this host may reach.
func (s *Server) LocalIP() netip.Addr {
	if s.SharesHost() {
		return s.IP()
	}
	return netip.AddrFrom4([4]byte{127, 0, 0, 1})
}
