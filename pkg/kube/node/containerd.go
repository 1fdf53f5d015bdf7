package node

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/noproxy"
	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/kube/node/payload"
)

const runDir = "/run/quorate"

// ContainerdSocket is where quorate's own containerd listens.
const ContainerdSocket = runDir + "/containerd/containerd.sock"

// Namespace is containerd's namespace for Kubernetes.
const Namespace = "k8s.io"

func (n *node) socket() string { return cmp.Or(n.cfg.Runtime.Endpoint, ContainerdSocket) }

const containerdConfig = `version = 3
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.nri.v1.nri"]

[debug]
format = "json"

[plugins."io.containerd.cri.v1.images"]
snapshotter = %s
# The transfer service would ignore the credentials below.
use_local_image_pull = true
pinned_images = { sandbox = %s }

[plugins."io.containerd.cri.v1.images".registry]
config_path = %s

[plugins."io.containerd.cri.v1.runtime"]
restrict_oom_score_adj = %t
disable_apparmor = %t

[plugins."io.containerd.cri.v1.runtime".cni]
bin_dirs = [%s, %s]
conf_dir = %s

[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { SystemdCgroup = %t, BinaryName = %s }
`

func (n *node) containerd() (process.Program, error) {
	registries, err := readRegistries(n.cfg.Runtime.Registries)
	if err != nil {
		return process.Program{}, err
	}
	runc, err := findRuntime(n.cfg.Runtime.DefaultRuntime)
	if err != nil {
		return process.Program{}, err
	}
	hosts, path := n.dir.Agent("etc", "containerd", "certs.d"), n.dir.Agent("etc", "containerd", "config.toml")
	if err := os.RemoveAll(hosts); err != nil {
		return process.Program{}, err
	}
	for registry, text := range registries.hostsFiles() {
		if err := datadir.WriteFile(filepath.Join(hosts, registry, "hosts.toml"), []byte(text), 0o600); err != nil {
			return process.Program{}, err
		}
	}
	plugins, otherPlugins := n.cniBinDirs()
	text := fmt.Sprintf(containerdConfig, quote(n.snapshotter()), quote(cmp.Or(n.cfg.Runtime.PauseImage, payload.PauseImage)), quote(hosts),
		!hasCapability(capSysResource), !canUseAppArmor(),
		quote(plugins), quote(otherPlugins), quote(n.cniConfDir()), systemdOwnsCgroups(), quote(runc)) + registries.credentialTables()
	flags := process.Flags{"config": path, "address": ContainerdSocket, "state": filepath.Dir(ContainerdSocket), "root": n.dir.Agent("containerd")}
	if n.cfg.Log.Debug {
		flags["log-level"] = "debug"
	}
	return process.Program{Name: "containerd", Path: n.bin("containerd"), Flags: flags, Env: n.containerdEnv()}, datadir.WriteFile(path, []byte(text), 0o600)
}

func (n *node) containerdEnv() []string {
	// containerd finds its shim, and the shim runc, on the PATH.
	env := []string{"PATH=" + n.bin() + ":" + os.Getenv("PATH")}
	for _, entry := range os.Environ() {
		// As in K3s, CONTAINERD_HTTPS_PROXY and its like are for the runtime alone.
		if name, value, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "CONTAINERD_") && strings.HasSuffix(name, "_PROXY") {
			env = append(env, strings.TrimPrefix(name, "CONTAINERD_")+"="+value)
		}
	}
	getenv := func(name string) string { return cmp.Or(os.Getenv("CONTAINERD_"+name), os.Getenv(name)) }
	return append(env, noproxy.ForRuntime(getenv, n.settings.ClusterDomain, slices.Concat(n.settings.ClusterCIDRs, n.settings.ServiceCIDRs))...)
}

// findRuntime returns the program that --default-runtime names, or "" for the built-in one.
func findRuntime(name string) (string, error) {
	if name == "" || name == "runc" {
		return "", nil
	}
	if name == "nvidia" { // K3s's name for it
		name = "nvidia-container-runtime"
	}
	path, err := exec.LookPath(name)
	if err != nil {
		return "", fmt.Errorf("--default-runtime: there is no program %s on the PATH; install it, or remove the setting", name)
	}
	return path, nil
}

// quote writes a TOML string, of which JSON's are a subset.
func quote(s string) string {
	quoted, _ := json.Marshal(s) // strings always marshal
	return string(quoted)
}

// snapshotter falls back on copying where overlays cannot be stacked, as on another overlay.
func (n *node) snapshotter() string {
	if n.cfg.Runtime.Snapshotter != "" {
		return n.cfg.Runtime.Snapshotter
	}
	if overlayWorks(n.dir.Agent("containerd")) {
		return "overlayfs"
	}
	return "native"
}

// awaitRuntime returns once the runtime's socket takes connections, or ctx ends.
func (n *node) awaitRuntime(ctx context.Context) error {
	var trouble logging.Once
	for began := time.Now(); ; {
		conn, err := net.DialTimeout("unix", n.socket(), time.Second)
		if err == nil {
			return conn.Close()
		}
		if time.Since(began) > 10*time.Second {
			trouble.Warnf("Waiting for the container runtime: %v", err)
		}
		if !watched.Pause(ctx, 100*time.Millisecond, nil) {
			return ctx.Err()
		}
	}
}
