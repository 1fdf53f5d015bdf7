package upstream

import (
	"cmp"
	"fmt"
	"os"
	"syscall"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/kube/node"
	"quorate.dev/quorate/pkg/kube/node/payload"
)

// ctr runs against this host's containerd, unless told otherwise.
func ctr() int {
	return unpacked("ctr", func(datadir.Dir) map[string]string {
		return map[string]string{"CONTAINERD_ADDRESS": node.ContainerdSocket, "CONTAINERD_NAMESPACE": node.Namespace}
	})
}

// crictl runs against the runtime that this host's kubelet uses, unless told otherwise.
func crictl() int {
	return unpacked("crictl", func(dir datadir.Dir) map[string]string {
		return map[string]string{"CRI_CONFIG_FILE": dir.CrictlConfig()}
	})
}

// unpacked turns this process into one of the payload's programs. defaults returns variables to set where they are not.
func unpacked(program string, defaults func(datadir.Dir) map[string]string) int {
	dir, err := dataDir()
	if err == nil && !payload.Available() {
		err = payload.ErrAbsent
	}
	if err == nil {
		for name, value := range defaults(dir) {
			_ = os.Setenv(name, cmp.Or(os.Getenv(name), value)) // fails only for a malformed name
		}
		err = fmt.Errorf("%w; run it as root on a host where quorate has run Pods", syscall.Exec(dir.Path("data", "current", "bin", program), os.Args, os.Environ()))
	}
	fmt.Fprintf(os.Stderr, "quorate: cannot run %s: %v\n", program, err)
	return 1
}
