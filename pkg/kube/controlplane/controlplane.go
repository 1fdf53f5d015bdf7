// Package controlplane configures Kubernetes's own programs, which a server
// runs as children, and the credentials that they and the administrator use.
package controlplane

import (
	"maps"
	"net/netip"
	"os"
	"strconv"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/noproxy"
	"quorate.dev/quorate/pkg/base/process"
)

// The names under which the binary runs Kubernetes's programs.
const (
	APIServer         = "kube-apiserver"
	ControllerManager = "kube-controller-manager"
	Scheduler         = "kube-scheduler"
)

// AdvertisePortFlag is a flag that the API server in this binary has beyond upstream's.
const AdvertisePortFlag = "advertise-port"

// The ports, on the local address, for the children's health checks and metrics.
const (
	controllerManagerPort = 10257
	schedulerPort         = 10259
)

// ControlPlane derives the children's settings from a server's.
type ControlPlane struct {
	cfg *config.Server
	dir datadir.Dir
}

// New returns the control plane of a server.
func New(cfg *config.Server) ControlPlane {
	return ControlPlane{cfg: cfg, dir: datadir.Dir(cfg.DataDir)}
}

// A Program is one child, and where it listens.
type Program struct {
	process.Program
	Listen netip.AddrPort
}

func newProgram(name string, listen netip.AddrPort, extra []config.Arg, f flags) Program {
	return Program{process.Program{Name: name, Flags: f, Extra: extra}, listen}
}

// Programs returns the children that the server runs. The API server, if any, is first.
func (c ControlPlane) Programs(etcdURL string) (programs []Program) {
	local := c.cfg.LocalIP()
	if !c.cfg.Disable.APIServer {
		programs = append(programs, newProgram(APIServer, netip.AddrPortFrom(c.cfg.BindAddress, c.cfg.APIPort), c.cfg.Args.APIServer, c.apiServer(etcdURL)))
	}
	if !c.cfg.Disable.ControllerManager {
		programs = append(programs, newProgram(ControllerManager, netip.AddrPortFrom(local, controllerManagerPort), c.cfg.Args.ControllerManager, c.controllerManager()))
	}
	if !c.cfg.Disable.Scheduler {
		programs = append(programs, newProgram(Scheduler, netip.AddrPortFrom(local, schedulerPort), c.cfg.Args.Scheduler, c.client(schedulerConfig)))
	}
	for i := range programs {
		p := &programs[i]
		for _, arg := range p.Extra {
			if port, err := strconv.ParseUint(arg.Value, 10, 16); err == nil && arg.Name == "secure-port" {
				p.Listen = netip.AddrPortFrom(p.Listen.Addr(), uint16(port))
			} else if ip, err := netip.ParseAddr(arg.Value); err == nil && arg.Name == "bind-address" {
				p.Listen = netip.AddrPortFrom(ip, p.Listen.Port())
			}
		}
		p.Flags["bind-address"], p.Flags["secure-port"] = p.Listen.Addr().String(), strconv.Itoa(int(p.Listen.Port()))
		p.Env = noproxy.ForKubernetes(os.Getenv, c.cfg.Network.ClusterDomain)
		giveWay(p.Flags, p.Extra)
		p.Flags["profiling"], p.Flags["v"] = "false", strconv.Itoa(c.cfg.Log.Verbosity)
		if c.cfg.Log.VModule != "" {
			p.Flags["vmodule"] = c.cfg.Log.VModule
		}
	}
	return programs
}

type flags = process.Flags

func (c ControlPlane) apiServer(etcdURL string) flags {
	d, network := c.dir, c.cfg.Network
	issuer := "https://kubernetes.default.svc." + network.ClusterDomain
	f := flags{
		"advertise-address":          c.cfg.Advertise.Addr().String(),
		"etcd-servers":               etcdURL,
		"service-cluster-ip-range":   process.Join(network.ServiceCIDRs),
		"service-node-port-range":    network.NodePortRange,
		"encryption-provider-config": d.EncryptionConfig(),
		"allow-privileged":           "true",

		"anonymous-auth":           "false",
		"authorization-mode":       "Node,RBAC",
		"enable-admission-plugins": "NodeRestriction",
		"client-ca-file":           d.CA(datadir.ClientCA).Cert,
		"tls-cert-file":            d.Leaf(datadir.APIServerServing).Cert,
		"tls-private-key-file":     d.Leaf(datadir.APIServerServing).Key,

		"api-audiences":                    issuer,
		"service-account-issuer":           issuer,
		"service-account-key-file":         d.ServiceAccountKey(),
		"service-account-signing-key-file": d.ServiceAccountKey(),

		"kubelet-certificate-authority":   d.CA(datadir.ServerCA).Cert,
		"kubelet-client-certificate":      d.Leaf(datadir.APIServerClient).Cert,
		"kubelet-client-key":              d.Leaf(datadir.APIServerClient).Key,
		"kubelet-preferred-address-types": "InternalIP,ExternalIP,Hostname",

		"enable-aggregator-routing":          "true",
		"proxy-client-cert-file":             d.Leaf(datadir.AuthProxy).Cert,
		"proxy-client-key-file":              d.Leaf(datadir.AuthProxy).Key,
		"requestheader-client-ca-file":       d.CA(datadir.RequestHeaderCA).Cert,
		"requestheader-allowed-names":        authProxyUser,
		"requestheader-username-headers":     "X-Remote-User",
		"requestheader-group-headers":        "X-Remote-Group",
		"requestheader-extra-headers-prefix": "X-Remote-Extra-",

		// On SIGTERM, finish the requests under way and close the watches, which
		// would otherwise hold the process for a minute.
		"shutdown-send-retry-after":               "true",
		"shutdown-watch-termination-grace-period": "1s",
	}
	if ip := c.cfg.Advertise.Addr(); ip.IsLoopback() || ip.IsLinkLocalUnicast() {
		f["endpoint-reconciler-type"] = "none" // the only one that accepts such an address
	}
	if c.cfg.Advertise.Port() != c.cfg.APIPort {
		f[AdvertisePortFlag] = strconv.Itoa(int(c.cfg.Advertise.Port()))
	}
	return f
}

func (c ControlPlane) controllerManager() flags {
	d := c.dir
	f := c.client(controllerConfig)
	maps.Copy(f, flags{
		"allocate-node-cidrs":              "true",
		"cluster-cidr":                     process.Join(c.cfg.Network.ClusterCIDRs),
		"service-cluster-ip-range":         process.Join(c.cfg.Network.ServiceCIDRs),
		"root-ca-file":                     c.chainsFile(),
		"service-account-private-key-file": d.ServiceAccountKey(),
		"use-service-account-credentials":  "true",
		"flex-volume-plugin-dir":           d.Path("server", "run", "flexvolume"), // it creates the default, under /usr
	})
	for _, pods := range c.cfg.Network.ClusterCIDRs {
		if bits := nodeMask(pods); bits != defaultNodeMask(pods) {
			f[nodeMaskFlag(pods)] = strconv.Itoa(bits)
		}
	}
	for signer, ca := range map[string]datadir.CAName{
		"kube-apiserver-client": datadir.ClientCA, "kubelet-client": datadir.ClientCA,
		"kubelet-serving": datadir.ServerCA, "legacy-unknown": datadir.ServerCA,
	} {
		f["cluster-signing-"+signer+"-cert-file"], f["cluster-signing-"+signer+"-key-file"] = c.signerFile(ca), d.CA(ca).Key
	}
	return f
}

// client returns the flags that the controller manager and the scheduler share.
func (c ControlPlane) client(kubeconfig string) flags {
	path := c.dir.Kubeconfig(kubeconfig)
	return flags{
		"kubeconfig": path, "authentication-kubeconfig": path, "authorization-kubeconfig": path,
		"tls-cert-file":        c.dir.Leaf(datadir.LocalServing).Cert,
		"tls-private-key-file": c.dir.Leaf(datadir.LocalServing).Key,
	}
}
