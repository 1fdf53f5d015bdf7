package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/limited"
	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/base/reserve"
	"quorate.dev/quorate/pkg/kube/node/cri"
)

func (n *node) kubelet(ctx context.Context) (process.Program, error) {
	kubeconfig, err := n.kubeconfig(datadir.KubeletClient)
	if err != nil {
		return process.Program{}, err
	}
	serving := n.dir.NodeCert(datadir.KubeletServing)
	evictionShare := strconv.Itoa(reserve.EvictionPercent) + "%"
	c := kubeletconfig.KubeletConfiguration{
		TypeMeta:                 metav1.TypeMeta{APIVersion: kubeletconfig.SchemeGroupVersion.String(), Kind: "KubeletConfiguration"},
		ContainerRuntimeEndpoint: "unix://" + n.socket(),
		ClusterDomain:            n.settings.ClusterDomain,
		ResolverConfig:           new(n.resolvConf()),
		StaticPodPath:            n.dir.Agent("pod-manifests"),
		VolumePluginDir:          "/var/lib/kubelet/volumeplugins", // the default is under /usr, which may be read-only
		TLSCertFile:              serving.Cert,
		TLSPrivateKeyFile:        serving.Key,
		Authentication:           kubeletconfig.KubeletAuthentication{X509: kubeletconfig.KubeletX509Authentication{ClientCAFile: n.dir.NodeCA(datadir.ClientCA)}},
		FailSwapOn:               new(false),
		FailCgroupV1:             new(false),
		ProtectKernelDefaults:    n.cfg.Runtime.ProtectKernelDefaults,
		// K3s's: upstream's would evict Pods from a large disk with gigabytes free.
		EvictionHard:           map[string]string{"imagefs.available": evictionShare, "nodefs.available": evictionShare},
		EvictionMinimumReclaim: map[string]string{"imagefs.available": "10%", "nodefs.available": "10%"},
		// Its rules are for kube-proxy's iptables mode, and would need that program.
		MakeIPTablesUtilChains: new(false),
	}
	for _, ip := range n.settings.ClusterDNS {
		c.ClusterDNS = append(c.ClusterDNS, ip.String())
	}
	for _, t := range n.cfg.Taints {
		c.RegisterWithTaints = append(c.RegisterWithTaints, corev1.Taint{Key: t.Key, Value: t.Value, Effect: corev1.TaintEffect(t.Effect)})
	}
	if n.cfg.Runtime.Endpoint != "" {
		if systemd, err := cri.UsesSystemd(ctx, n.socket()); systemd {
			c.CgroupDriver = "systemd"
		} else if err != nil && ctx.Err() == nil {
			logrus.Warnf("The container runtime does not answer as one for Kubernetes: %v; for containerd, take cri out of its disabled_plugins", err)
		}
	}
	if !n.cfg.IP().Is4() {
		c.Address = "::"
	}
	var labels []string
	for _, key := range slices.Sorted(maps.Keys(n.cfg.Labels)) {
		labels = append(labels, key+"="+n.cfg.Labels[key])
	}
	flags := n.logFlags(process.Flags{
		"config": n.dir.Agent("kubelet.json"), "kubeconfig": kubeconfig,
		"hostname-override": n.cfg.Name, "node-ip": process.Join(n.cfg.IPs),
	})
	if len(labels) > 0 {
		flags["node-labels"] = strings.Join(labels, ",")
	}
	if err := os.MkdirAll(c.StaticPodPath, 0o700); err != nil {
		return process.Program{}, err
	}
	return process.Program{Name: Kubelet, Flags: flags, Extra: n.cfg.Runtime.KubeletArgs}, datadir.WriteJSON(flags["config"], c)
}

// resolvConf picks a resolver file that works inside a Pod. A resolver on the
// host's loopback, such as systemd's stub, would be the Pod itself there.
func (n *node) resolvConf() string {
	if n.cfg.Runtime.ResolvConf != "" {
		return n.cfg.Runtime.ResolvConf
	}
	for _, path := range []string{"/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"} {
		if data, err := limited.ReadFile(path, limited.MaxText); err == nil && reachableFromPods(string(data)) {
			return path
		}
	}
	return os.DevNull
}

// checkResolvConf refuses a file that the kubelet, which reads it for each Pod, would wait on
// or fail over. One that is missing may yet be written.
func checkResolvConf(path string) error {
	if _, err := limited.ReadFile(path, limited.MaxText); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w; correct --resolv-conf", err)
	}
	return nil
}

func reachableFromPods(resolvConf string) (ok bool) {
	for line := range strings.Lines(resolvConf) {
		if words := strings.Fields(line); len(words) >= 2 && words[0] == "nameserver" {
			if ip, err := netip.ParseAddr(words[1]); err != nil || ip.IsLoopback() {
				return false
			}
			ok = true
		}
	}
	return ok
}

func (n *node) kubeProxy() (process.Program, error) {
	kubeconfig, err := n.kubeconfig(datadir.KubeProxy)
	flags := n.logFlags(process.Flags{
		"kubeconfig": kubeconfig, "hostname-override": n.cfg.Name,
		"proxy-mode": "nftables", "cluster-cidr": process.Join(n.settings.ClusterCIDRs),
		// As in K3s. In this mode the default is the node IP alone.
		"nodeport-addresses": "all",
		// It holds for nftables too. With the default of 1 s, one change of a dead host's endpoints would hold up the next.
		"iptables-min-sync-period": "200ms",
	})
	// Inside a container these belong to the host, and kube-proxy would exit over them.
	if !writable("/proc/sys/net/netfilter/nf_conntrack_max") {
		maps.Copy(flags, process.Flags{"conntrack-max-per-core": "0", "conntrack-tcp-timeout-established": "0s", "conntrack-tcp-timeout-close-wait": "0s"})
	}
	return process.Program{Name: KubeProxy, Flags: flags, Extra: n.cfg.Runtime.KubeProxyArgs}, err
}

func (n *node) logFlags(flags process.Flags) process.Flags {
	if flags["v"] = strconv.Itoa(n.cfg.Log.Verbosity); n.cfg.Log.VModule != "" {
		flags["vmodule"] = n.cfg.Log.VModule
	}
	return flags
}
