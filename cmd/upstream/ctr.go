package upstream

import (
	"cmp"
	"fmt"
	"os"
	"syscall"

	"quorate.dev/quorate/pkg/node"
	"quorate.dev/quorate/pkg/node/payload"
)

// ctr runs the unpacked ctr against this host's containerd, unless told otherwise.
func ctr() int {
	dir, err := dataDir()
	if err == nil && !payload.Available() {
		err = payload.ErrAbsent
	}
	if err == nil {
		for name, value := range map[string]string{"CONTAINERD_ADDRESS": node.ContainerdSocket, "CONTAINERD_NAMESPACE": node.Namespace} {
			_ = os.Setenv(name, cmp.Or(os.Getenv(name), value)) // fails only for a malformed name
		}
		err = fmt.Errorf("%w; run it as root on a host where quorate has run Pods", syscall.Exec(dir.Path("data", "current", "bin", "ctr"), os.Args, os.Environ()))
	}
	fmt.Fprintf(os.Stderr, "quorate: cannot run ctr: %v\n", err)
	return 1
}
