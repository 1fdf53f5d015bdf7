package identity

import (
	"fmt"
	"strings"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/kube/controlplane"
)

// settingsOf returns those of a server's settings that all servers must share. encrypts is whether its cluster does.
func settingsOf(cfg *config.Server, encrypts bool) config.Shared {
	n := cfg.Network
	return config.Shared{
		ClusterCIDRs: n.ClusterCIDRs, ServiceCIDRs: n.ServiceCIDRs, ClusterDNS: n.ClusterDNS, ClusterDomain: n.ClusterDomain,
		NodePortRange: n.NodePortRange, Flannel: n.Flannel, SecretsEncryption: cfg.SecretsEncryption.Or(encrypts),
	}
}

// NewSettings returns those of a cluster that this server founds.
func NewSettings(cfg *config.Server) config.Shared {
	s := settingsOf(cfg, true)
	s.FoundedWithAddons, s.FoundedEncrypting = true, s.SecretsEncryption && !controlplane.New(cfg).HasOwnEncryption()
	return s
}

// CheckFlags refuses flags that contradict the data dir, and takes over the one setting that may change.
func CheckFlags(own *state.Server, cfg *config.Server) error {
	if own.Node != cfg.Name {
		return fmt.Errorf("data dir %s belongs to Node %s, not %s; start with --node-name %s, or give another --data-dir",
			cfg.DataDir, own.Node, cfg.Name, own.Node)
	}
	own.Settings.SecretsEncryption = cfg.SecretsEncryption.Or(own.Settings.SecretsEncryption)
	return CheckSettings(cfg, own.Settings)
}

// CheckSettings names every setting in which this server differs from its cluster.
func CheckSettings(cfg *config.Server, cluster config.Shared) error {
	var have, want []string
	ownFlags := settingsAsFlags(settingsOf(cfg, cluster.SecretsEncryption))
	for i, flag := range settingsAsFlags(cluster) {
		if ownFlags[i] != flag {
			have, want = append(have, ownFlags[i]), append(want, flag)
		}
	}
	if len(want) == 0 {
		return nil
	}
	return fmt.Errorf("this server has %s, and all servers must match; start it with %s", strings.Join(have, " "), strings.Join(want, " "))
}

func settingsAsFlags(s config.Shared) []string {
	return []string{
		"--cluster-cidr=" + process.Join(s.ClusterCIDRs),
		"--service-cidr=" + process.Join(s.ServiceCIDRs),
		"--cluster-dns=" + process.Join(s.ClusterDNS),
		"--cluster-domain=" + s.ClusterDomain,
		"--service-node-port-range=" + s.NodePortRange,
		"--flannel-backend=" + string(s.Flannel),
		fmt.Sprint("--secrets-encryption=", s.SecretsEncryption),
	}
}
