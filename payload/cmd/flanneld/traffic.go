package main

import (
	"context"
	"os"
	"strings"

	"github.com/flannel-io/flannel/pkg/ip"
	"github.com/flannel-io/flannel/pkg/lease"
	"github.com/flannel-io/flannel/pkg/subnet"
	"github.com/flannel-io/flannel/pkg/trafficmngr/nftables"
)

func enableForwarding(config *subnet.Config, uplink string) error {
	if config.EnableIPv4 {
		if err := changeSysctl("ipv4/ip_forward", "0", "1"); err != nil {
			return err
		}
	}
	if !config.EnableIPv6 {
		return nil
	}
	// At 1, a host that forwards ignores router advertisements and loses its default route.
	if err := changeSysctl("ipv6/conf/"+uplink+"/accept_ra", "1", "2"); err != nil {
		return err
	}
	return changeSysctl("ipv6/conf/all/forwarding", "0", "1")
}

// changeSysctl writes only if it must, as /proc/sys is read-only in many containers.
func changeSysctl(name, from, to string) error {
	path := "/proc/sys/net/" + name
	value, err := os.ReadFile(path)
	if err != nil || strings.TrimSpace(string(value)) != from {
		return err
	}
	return os.WriteFile(path, []byte(to), 0o644)
}

// installRules accepts forwarded Pod traffic, and masquerades what leaves the cluster.
func installRules(ctx context.Context, config *subnet.Config, own *lease.Lease, ipv6Masq bool) error {
	var rules nftables.NFTablesManager
	if err := rules.Init(ctx); err != nil {
		return err
	}
	var masqueraded6 ip.IP6Net
	if ipv6Masq {
		masqueraded6 = config.IPv6Network
	}
	// Previous networks and the resync period matter only to flannel's iptables mode.
	rules.SetupAndEnsureForwardRules(ctx, config.Network, config.IPv6Network, 0)
	return rules.SetupAndEnsureMasqRules(ctx,
		config.Network, ip.IP4Net{}, ip.IP4Net{}, masqueraded6, ip.IP6Net{}, ip.IP6Net{}, own, 0, false)
}
