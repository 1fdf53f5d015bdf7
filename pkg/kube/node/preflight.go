package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"
	kubeletapis "k8s.io/kubelet/pkg/apis"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/kube/node/payload"
)

// Preflight finds what would stop a node, while nothing has been written. An
// agent that has not joined yet passes no flannel backend.
func Preflight(ctx context.Context, cfg *config.Node, flannel config.FlannelBackend) error {
	var problems config.Problems
	problems.Add(RequireHost(cfg, flannel), CheckSettings(ctx, cfg))
	return problems.Err()
}

// RequireHost is the part of Preflight that is about the host.
func RequireHost(cfg *config.Node, flannel config.FlannelBackend) error {
	checks := checkForKubelet(cfg, flannel)
	// A host that has run before only gets a warning, as a quorum may depend on it.
	if !datadir.Exists(datadir.Dir(cfg.DataDir).Marker()) {
		checks = append(checks, checkForPods(cfg)...)
	}
	switch lacks := missing(checks); {
	case !payload.Available():
		return payload.ErrAbsent
	case os.Geteuid() != 0:
		return errors.New("running Pods needs root; start it as root")
	case lacks != "":
		return fmt.Errorf("this host cannot run Pods without %s; `quorate check-config` lists all that they need", lacks)
	}
	return nil
}

func warnOfHost(cfg *config.Node) {
	if lacks := missing(checkForPods(cfg)); lacks != "" {
		logrus.Warnf("Pods or Services will not work on this host without %s", lacks)
	}
}

func missing(checks []Check) string {
	var lacks []string
	for _, c := range checks {
		if c.Result == Missing {
			lacks = append(lacks, c.Name+" ("+c.Note+")")
		}
	}
	return strings.Join(lacks, ", ")
}

// CheckSettings is the part of Preflight that is about the settings, and the files that they name.
func CheckSettings(ctx context.Context, cfg *config.Node) error {
	var problems config.Problems
	for _, key := range slices.Sorted(maps.Keys(cfg.Labels)) {
		domain, _, _ := strings.Cut(key, "/")
		reserved := strings.HasSuffix("."+domain, ".kubernetes.io") || strings.HasSuffix("."+domain, ".k8s.io")
		if reserved && domain != key && !kubeletapis.IsKubeletLabel(key) {
			problems.Add(fmt.Errorf("--node-label %s: Kubernetes lets no kubelet give itself that label; set it with `kubectl label node`", key))
		}
	}
	_, badRegistries := readRegistries(cfg.Runtime.Registries)
	_, badRuntime := findRuntime(cfg.Runtime.DefaultRuntime)
	problems.Add(checkResolvConf(cfg.Runtime.ResolvConf), badRegistries, badRuntime,
		process.CheckExtra(ctx, Kubelet, cfg.Runtime.KubeletArgs), process.CheckExtra(ctx, KubeProxy, cfg.Runtime.KubeProxyArgs))
	return problems.Err()
}
