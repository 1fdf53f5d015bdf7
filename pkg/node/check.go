package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	kubeletapis "k8s.io/kubelet/pkg/apis"

	"quorate.dev/quorate/pkg/config"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/node/payload"
	"quorate.dev/quorate/pkg/process"
)

// Result is how one check of the host came out.
type Result string

// The results. Only Missing stops a node.
const (
	Present Result = "ok"
	Adapted Result = "adapted"
	Missing Result = "missing"
)

// A Check is one thing that Pods need of a host.
type Check struct {
	Name   string `json:"name"`
	Result Result `json:"result"`
	// Note is the remedy, or what quorate does instead.
	Note string `json:"note,omitempty"`
}

// kernelSettings are those that the kubelet sets for the whole host, and exits if it cannot.
var kernelSettings = map[string]string{
	"vm/overcommit_memory": "1", "vm/panic_on_oom": "0", "kernel/panic": "10", "kernel/panic_on_oops": "1",
	"kernel/keys/root_maxkeys": "1000000", "kernel/keys/root_maxbytes": "25000000",
}

// CheckHost looks at everything that Pods need of this host, and changes nothing.
func CheckHost(needsNFT bool) (checks []Check) {
	check := func(name string, ok bool, otherwise Result, note string) {
		if ok {
			otherwise, note = Present, ""
		}
		checks = append(checks, Check{name, otherwise, note})
	}
	check("the container runtime inside this binary", payload.Available(), Missing, payload.ErrAbsent.Error())
	check("root", os.Geteuid() == 0, Missing, "run it as root")
	for _, c := range []struct {
		name string
		bit  uint
	}{{"CAP_SYS_ADMIN", unix.CAP_SYS_ADMIN}, {"CAP_NET_ADMIN", unix.CAP_NET_ADMIN}, {"CAP_MKNOD", unix.CAP_MKNOD}} {
		check(c.name, hasCapability(c.bit), Missing, "give it that capability, as a privileged container has")
	}
	check("CAP_SYS_RESOURCE", hasCapability(capSysResource), Adapted, "Pods get no lower OOM score than quorate has")
	if needsNFT {
		check("nft", onPath("nft"), Missing, "install the package nftables")
	}
	check("mount", onPath("mount") && onPath("umount"), Missing, "install the package mount or util-linux")
	check("/dev/kmsg", datadir.Exists("/dev/kmsg"), Missing, "pass that device to the container")

	version, controllers := "v1", []string{}
	if cgroupV2() {
		version, controllers = "v2", strings.Fields(readLine(filepath.Join(cgroupRoot, "cgroup.controllers")))
	}
	for _, name := range []string{"cpu", "cpuset", "memory", "pids"} {
		procs := filepath.Join(cgroupRoot, name, "cgroup.procs")
		if slices.Contains(controllers, name) {
			procs = filepath.Join(cgroupRoot, "cgroup.procs")
		}
		check(fmt.Sprintf("the %s controller of cgroup %s", name, version), (version == "v1" || slices.Contains(controllers, name)) && writable(procs), Missing,
			"enable it on the kernel's command line (cgroup_enable="+name+"), or mount "+cgroupRoot+" writable")
	}
	for _, name := range slices.Sorted(maps.Keys(kernelSettings)) {
		path, key := "/proc/sys/"+name, strings.ReplaceAll(name, "/", ".")
		check(key, readLine(path) == kernelSettings[name] || writable(path), Missing, fmt.Sprintf("run `sysctl -w %s=%s` on the host", key, kernelSettings[name]))
	}
	check("overlayfs", strings.Contains(readLine("/proc/filesystems"), "overlay"), Adapted, "unless the module loads, images are copied for each container")
	check("br_netfilter", datadir.Exists("/proc/sys/net/bridge"), Adapted, "quorate loads the module; Services need it")
	check("conntrack tuning", writable("/proc/sys/net/netfilter/nf_conntrack_max"), Adapted, "kube-proxy keeps the host's values")
	return checks
}

// Preflight finds what would stop a node, while nothing has been written. An
// agent that has not joined yet passes no flannel backend.
func Preflight(ctx context.Context, cfg *config.Node, flannel config.FlannelBackend) error {
	var missing []string
	for _, c := range CheckHost(flannel != config.FlannelNone || !cfg.Runtime.DisableKubeProxy) {
		if c.Result == Missing {
			missing = append(missing, c.Name+" ("+c.Note+")")
		}
	}
	if !payload.Available() {
		return payload.ErrAbsent
	} else if os.Geteuid() != 0 {
		return errors.New("running Pods needs root; start it as root")
	} else if len(missing) > 0 {
		return fmt.Errorf("this host cannot run Pods without %s; `quorate check-config` lists all that they need", strings.Join(missing, ", "))
	}
	for key := range cfg.Labels {
		domain, _, _ := strings.Cut(key, "/")
		reserved := strings.HasSuffix("."+domain, ".kubernetes.io") || strings.HasSuffix("."+domain, ".k8s.io")
		if reserved && domain != key && !kubeletapis.IsKubeletLabel(key) {
			return fmt.Errorf("--node-label %s: Kubernetes lets no kubelet give itself that label; set it with `kubectl label node`", key)
		}
	}
	if err := checkResolvConf(cfg.Runtime.ResolvConf); err != nil {
		return err
	}
	if _, err := readRegistries(cfg.Runtime.Registries); err != nil {
		return err
	}
	return errors.Join(process.CheckExtra(ctx, Kubelet, cfg.Runtime.KubeletArgs), process.CheckExtra(ctx, KubeProxy, cfg.Runtime.KubeProxyArgs))
}
