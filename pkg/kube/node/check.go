package node

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/version"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/kube/node/nftnames"
	"quorate.dev/quorate/pkg/kube/node/payload"
)

// Result is how one check of the host came out.
type Result string

// The results. Only Missing stops a node.
const (
	Present Result = "ok"
	Adapted Result = "adapted"
	Missing Result = "missing"
	// Warning is for what keeps some Pods or some of their traffic from working.
	Warning Result = "warning"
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

// CheckHostFor looks at everything that the Pods of a node with these settings need of this host, and changes nothing.
func CheckHostFor(cfg *config.Node, flannel config.FlannelBackend) []Check {
	return slices.Concat(checkForKubelet(cfg, flannel), checkForPods(cfg))
}

type checklist []Check

func (l *checklist) add(name string, ok bool, otherwise Result, note string) {
	if ok {
		otherwise, note = Present, ""
	}
	*l = append(*l, Check{name, otherwise, note})
}

func needsNFT(cfg *config.Node, flannel config.FlannelBackend) bool {
	return flannel != config.FlannelNone || !cfg.Runtime.DisableKubeProxy
}

// checkForKubelet lists what the node's programs cannot start without.
func checkForKubelet(cfg *config.Node, flannel config.FlannelBackend) (checks checklist) {
	check := checks.add
	check("the container runtime inside this binary", payload.Available(), Missing, payload.ErrAbsent.Error())
	check("root", os.Geteuid() == 0, Missing, "run it as root")
	for _, c := range []struct {
		name string
		bit  uint
	}{{"CAP_SYS_ADMIN", unix.CAP_SYS_ADMIN}, {"CAP_NET_ADMIN", unix.CAP_NET_ADMIN}, {"CAP_MKNOD", unix.CAP_MKNOD}} {
		check(c.name, hasCapability(c.bit), Missing, "give it that capability, as a privileged container has")
	}
	check("CAP_SYS_RESOURCE", hasCapability(capSysResource), Adapted, "nothing is shielded from the OOM killer")
	if needsNFT(cfg, flannel) {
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
		check(key, readLine(path) == kernelSettings[name] || writable(path) && !cfg.Runtime.ProtectKernelDefaults, Missing, fmt.Sprintf("run `sysctl -w %s=%s` on the host", key, kernelSettings[name]))
	}
	check("overlayfs", strings.Contains(readLine("/proc/filesystems"), "overlay"), Adapted, "unless the module loads, images are copied for each container")
	check("br_netfilter", datadir.Exists("/proc/sys/net/bridge"), Adapted, "quorate loads the module; Services need it")
	check("conntrack tuning", writable("/proc/sys/net/netfilter/nf_conntrack_max"), Adapted, "kube-proxy keeps the host's values")
	return checks
}

// checkForPods lists what a node starts without, but then cannot run Pods or Services.
func checkForPods(cfg *config.Node) (checks checklist) {
	checks.add("/etc/hosts", datadir.Exists("/etc/hosts"), Missing, "create it, with the line `127.0.0.1 localhost`")
	otherMode := slices.ContainsFunc(cfg.Runtime.KubeProxyArgs, func(a config.Arg) bool {
		return a.Name == "config" || a.Name == "proxy-mode" && a.Value != "nftables"
	})
	if cfg.Runtime.DisableKubeProxy || otherMode {
		return checks
	}
	const instead = ", or pass --kube-proxy-arg proxy-mode=iptables"
	// kube-proxy takes the variable too, for kernels with the features backported.
	backported := os.Getenv("KUBE_PROXY_NFTABLES_SKIP_KERNEL_VERSION_CHECK") != ""
	checks.add("Linux 5.13 or later", backported || !olderThan(readLine("/proc/sys/kernel/osrelease"), "5.13"), Missing, "upgrade the kernel"+instead)
	if onPath("nft") {
		checks.add("nft 1.0.1 or later", !olderThan(nftVersion(), "1.0.1"), Missing, "upgrade the package nftables"+instead)
	}
	checks.add("/etc/protocols", !nftnames.Needed(), Adapted, "quorate names the protocols for kube-proxy")
	return checks
}

var firstVersion = regexp.MustCompile(`\d+(\.\d+)+`)

// olderThan compares the first version in a text. It is false if there is none.
func olderThan(text, least string) bool {
	found, err := version.ParseGeneric(firstVersion.FindString(text))
	return err == nil && found.LessThan(version.MustParseGeneric(least))
}

func nftVersion() string {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	output, _ := exec.CommandContext(ctx, "nft", "--version").Output()
	return string(output)
}
