package config

import "net/netip"

// Shared are the settings that all servers of a cluster must share.
type Shared struct {
	ClusterCIDRs      []netip.Prefix `json:"clusterCIDRs"`
	ServiceCIDRs      []netip.Prefix `json:"serviceCIDRs"`
	ClusterDNS        []netip.Addr   `json:"clusterDNS"`
	ClusterDomain     string         `json:"clusterDomain"`
	NodePortRange     string         `json:"nodePortRange"`
	Flannel           FlannelBackend `json:"flannel"`
	SecretsEncryption bool           `json:"secretsEncryption"`
	// CopyOf is the CA fingerprint of the cluster that this one is a copy of, if any.
	CopyOf string `json:"copyOf,omitempty"`
	// FoundedWithAddons is set in a cluster whose add-ons are on unless they are disabled.
	FoundedWithAddons bool `json:"foundedWithAddons,omitempty"`
	// FoundedEncrypting is set in a cluster that has encrypted its Secrets from the first.
	FoundedEncrypting bool `json:"foundedEncrypting,omitempty"`
	// FromK3s is set in a cluster that was taken over from K3s.
	FromK3s bool `json:"fromK3s,omitempty"`
}
