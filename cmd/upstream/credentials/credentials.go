// Package credentials points kubectl and etcdctl at this host's server, without
// overriding anything that the user gave by flag or environment.
package credentials

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"quorate.dev/quorate/pkg/base/datadir"
)

// A Locator finds this host's data dir. It is called only if something is missing.
type Locator func() (datadir.Dir, error)

// Kubectl sets KUBECONFIG to this host's admin kubeconfig, if that is readable
// and the user gave no credentials. Plugins inherit the variable.
func Kubectl(args []string, locate Locator) error {
	// The admin certificate would silently outrank a token.
	if os.Getenv("KUBECONFIG") != "" || hasFlag(args, "--kubeconfig", "--token", "--client-certificate") {
		return nil
	}
	dir, err := locate()
	if err != nil {
		return err
	}
	if !readable(dir.AdminKubeconfig()) {
		return nil
	}
	return os.Setenv("KUBECONFIG", dir.AdminKubeconfig())
}

// LackedByKubectl says what is missing, if kubectl knows of no cluster after Kubectl, and would try localhost:8080.
func LackedByKubectl(args []string, locate Locator) error {
	home, _ := os.UserHomeDir()
	if os.Getenv("KUBECONFIG")+os.Getenv("KUBERNETES_MASTER")+os.Getenv("KUBERNETES_SERVICE_HOST") != "" || datadir.Exists(filepath.Join(home, ".kube", "config")) ||
		hasFlag(args, "--kubeconfig", "--server") || slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "-s") }) {
		return nil
	}
	const otherwise = "or set KUBECONFIG to a copy of a server's /etc/quorate/quorate.yaml"
	dir, err := locate()
	switch {
	case err != nil || readable(dir.AdminKubeconfig()): // the user has given other credentials, but no address
		return errors.New("kubectl knows of no cluster; pass --server, " + otherwise)
	case datadir.Exists(dir.Agent("state.json")):
		return errors.New("kubectl has no credentials, as this host is an agent; run it on a server, " + otherwise)
	case os.Geteuid() != 0:
		return fmt.Errorf("kubectl has no credentials, as this user can read none in %s; run it as root, %s", dir, otherwise)
	}
	return fmt.Errorf("kubectl has no credentials, as no server has run in %s; set QUORATE_DATA_DIR to a server's data dir, %s", dir, otherwise)
}

// Etcdctl returns args with flags in front for whichever of the endpoint, the CA
// and the client certificate are missing. On an error it returns args unchanged.
func Etcdctl(args []string, locate Locator) ([]string, error) {
	hasEndpoint := etcdctlHas(args, "endpoints", "discovery-srv") || hasFlag(args, "-d")
	hasCA := etcdctlHas(args, "cacert")
	hasClient := etcdctlHas(args, "cert", "key")
	if (hasEndpoint && hasCA && hasClient) || etcdctlIsOffline(args) {
		return args, nil
	}
	dir, err := locate()
	if err != nil {
		return args, err
	}
	endpoints, err := dir.Endpoints()
	switch {
	case err != nil && hasEndpoint:
		return args, nil // no server here, and the user has another one in mind
	case errors.Is(err, fs.ErrNotExist):
		return args, fmt.Errorf("no server has run in %s; set QUORATE_DATA_DIR to a server's data dir, or pass --endpoints", dir)
	case err != nil:
		return args, err
	}

	var flags []string
	if !hasEndpoint {
		flags = append(flags, "--endpoints="+endpoints.Etcd)
	}
	if !hasCA {
		flags = append(flags, "--cacert="+dir.CA(datadir.EtcdServerCA).Cert)
	}
	if !hasClient {
		client := dir.Leaf(datadir.EtcdClient)
		flags = append(flags, "--cert="+client.Cert, "--key="+client.Key)
	}
	return append(flags, args...), nil
}

// etcdctlHas reports whether any of the options is set, as a flag or a variable.
// An empty variable counts, because etcdctl refuses even that beside its flag.
func etcdctlHas(args []string, options ...string) bool {
	return slices.ContainsFunc(options, func(option string) bool {
		_, set := os.LookupEnv("ETCDCTL_" + strings.ToUpper(strings.ReplaceAll(option, "-", "_")))
		return set || hasFlag(args, "--"+option)
	})
}

// etcdctlIsOffline reports whether the command contacts no member.
func etcdctlIsOffline(args []string) bool {
	offline := []string{"help", "version", "options", "completion", "__complete", "__completeNoDesc"}
	return len(args) == 0 || slices.Contains(offline, args[0]) || hasFlag(args, "-h", "--help")
}

func hasFlag(args []string, flags ...string) bool {
	for _, arg := range args {
		if arg == "--" {
			break
		}
		if name, _, _ := strings.Cut(arg, "="); slices.Contains(flags, name) {
			return true
		}
	}
	return false
}

func readable(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	_ = f.Close()
	return true
}
