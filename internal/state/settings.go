package state

import (
	"fmt"
	"strings"

	"quorate.dev/quorate/pkg/config"
	"quorate.dev/quorate/pkg/process"
	"quorate.dev/quorate/pkg/serverapi"
)

// SettingsOf returns those of a server's settings that all servers must share.
func SettingsOf(cfg *config.Server) serverapi.Settings {
	n := cfg.Network
	return serverapi.Settings{
		ClusterCIDRs: n.ClusterCIDRs, ServiceCIDRs: n.ServiceCIDRs, ClusterDNS: n.ClusterDNS,
		ClusterDomain: n.ClusterDomain, NodePortRange: n.NodePortRange, Flannel: n.Flannel, SecretsEncryption: cfg.SecretsEncryption,
	}
}

// CheckSettings names every setting in which this server differs from its cluster.
func CheckSettings(own, cluster serverapi.Settings) error {
	var have, want []string
	ownFlags := settingsAsFlags(own)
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

func settingsAsFlags(s serverapi.Settings) []string {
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
