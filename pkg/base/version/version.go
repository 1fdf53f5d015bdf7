// Package version reports the versions of quorate and of the programs inside it.
package version

import (
	"runtime/debug"
	"strings"

	etcd "go.etcd.io/etcd/api/v3/version"
	kube "k8s.io/component-base/version"
)

// Quorate is quorate's own version. `make build VERSION=...` sets it.
var Quorate = "v0.2.0-dev"

// Kubernetes returns the version of the Kubernetes programs, such as v1.37.2+quorate.
func Kubernetes() string {
	stamped := kube.Get().GitVersion
	if !strings.HasPrefix(stamped, "v0.0.0") {
		return stamped
	}
	// A plain `go build` stamps nothing, but it does record the modules.
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, dep := range info.Deps {
			if dep.Path == "k8s.io/kubernetes" {
				return dep.Version + "+quorate"
			}
		}
	}
	return stamped
}

// Etcd returns the version of the embedded etcd, such as v3.7.4.
func Etcd() string { return "v" + etcd.Version }
