package node

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/process"
)

// Where network plugins and a host's own runtime expect each other.
const (
	hostCNIConf = "/etc/cni/net.d"
	hostCNIBin  = "/opt/cni/bin"
)

var cniPlugins = []string{"bandwidth", "bridge", "host-local", "loopback", "portmap"}

// netConf is flannel's net-conf.json.
type netConf struct {
	Network     string `json:",omitempty"`
	IPv6Network string `json:",omitempty"`
	EnableIPv4  bool
	EnableIPv6  bool
	Backend     struct {
		Type config.FlannelBackend
		MTU  int `json:",omitempty"`
	}
}

// cniConfDir is private to quorate's own runtime and network, so that another's leftovers cannot win.
func (n *node) cniConfDir() string {
	if n.settings.Flannel == config.FlannelNone || n.cfg.Runtime.Endpoint != "" {
		return hostCNIConf
	}
	return n.dir.Agent("etc", "cni", "net.d")
}

// cniBinDirs puts first the plugins that the network's configuration was written for. The host's may be too old for flannel's.
func (n *node) cniBinDirs() (first, second string) {
	if n.settings.Flannel == config.FlannelNone {
		return hostCNIBin, n.bin()
	}
	return n.bin(), hostCNIBin
}

func (n *node) flannel() (process.Program, error) {
	var conf netConf
	conf.Backend.Type = n.settings.Flannel
	for _, cidr := range n.settings.ClusterCIDRs {
		if cidr.Addr().Is4() {
			conf.Network, conf.EnableIPv4 = cidr.String(), true
		} else {
			conf.IPv6Network, conf.EnableIPv6 = cidr.String(), true
		}
	}
	if link, ok := n.link(); ok && conf.EnableIPv6 && conf.Backend.Type == config.FlannelVXLAN {
		conf.Backend.MTU = link.MTU - 20 // flannel leaves room for an IPv4 header only
	}
	kubeconfig, err := n.kubeconfig(datadir.Flannel)
	flags := process.Flags{
		"kubeconfig": kubeconfig, "net-conf": n.dir.Agent("etc", "flannel", "net-conf.json"), "node-ip": process.Join(n.cfg.IPs),
		"cni-conf": filepath.Join(n.cniConfDir(), "10-quorate.conflist"),
		// Under /run, because no Pod keeps its address across a reboot.
		"ipam-dir": filepath.Join(runDir, "cni"),
	}
	if n.cfg.Runtime.FlannelInterface != "" {
		flags["iface"] = n.cfg.Runtime.FlannelInterface
	}
	if n.cfg.Runtime.FlannelIPv6Masq {
		flags["ipv6-masq"] = "true"
	}
	err = errors.Join(err, datadir.WriteJSON(flags["net-conf"], conf), os.MkdirAll(n.cniConfDir(), 0o755))
	if n.cfg.Runtime.Endpoint != "" {
		err = errors.Join(err, n.lendPlugins())
	}
	return process.Program{Name: "flanneld", Path: n.bin("flanneld"), Flags: flags, Env: []string{"NODE_NAME=" + n.cfg.Name}}, err
}

// link finds the interface that flannel uses.
func (n *node) link() (net.Interface, bool) {
	links, _ := net.Interfaces()
	for _, link := range links {
		addresses, _ := link.Addrs()
		hasIP := slices.ContainsFunc(addresses, func(a net.Addr) bool { return strings.HasPrefix(a.String(), n.cfg.IP().String()+"/") })
		if name := n.cfg.Runtime.FlannelInterface; name == link.Name || (name == "" && hasIP) {
			return link, true
		}
	}
	return net.Interface{}, false
}

// lendPlugins links the CNI plugins that the host's runtime lacks.
func (n *node) lendPlugins() error {
	if err := os.MkdirAll(hostCNIBin, 0o755); err != nil {
		return err
	}
	for _, name := range cniPlugins {
		if err := os.Symlink(n.dir.Path("data", "current", "bin", name), filepath.Join(hostCNIBin, name)); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}
