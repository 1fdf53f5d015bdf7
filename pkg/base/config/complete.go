package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"time"
)

// advertise is the two halves of Server.Advertise, each of which may be unset.
type advertise struct {
	addr netip.Addr
	port uint16
}

// completeServer fills in the defaults that follow from the node's settings.
func (d *draft) completeServer() error {
	if !d.BindAddress.IsValid() {
		switch {
		case d.SharesHost():
			d.BindAddress = d.IP()
		case d.IP().Is4():
			d.BindAddress = netip.IPv4Unspecified()
		default:
			d.BindAddress = netip.IPv6Unspecified()
		}
	}
	var external netip.Addr
	if i := slices.IndexFunc(d.ExternalIPs, func(ip netip.Addr) bool { return ip.Is4() == d.IP().Is4() }); i >= 0 {
		external = d.ExternalIPs[i]
	}
	d.Advertise = netip.AddrPortFrom(cmp.Or(d.advertise.addr, external, d.IP()), cmp.Or(d.advertise.port, d.APIPort))

	if err := d.completeToken("agent-token", &d.AgentToken, d.agentTokenFile); err != nil {
		return err
	}
	if d.AgentToken != "" && d.AgentToken == d.Token {
		return errors.New("the agent token equals the server token, so every agent could join as a server; change or remove --agent-token")
	}
	return nil
}

func (d *draft) completeKubeconfig() error {
	k := &d.Kubeconfig
	if k.Path == "" && d.host.Root && d.DataDir == rootDataDir && !d.SharesHost() {
		k.Path = defaultKubeconfig
	}
	k.GID = -1
	if d.kubeconfigGroup == "" {
		return nil
	}
	if gid, err := strconv.ParseUint(d.kubeconfigGroup, 10, 31); err == nil {
		k.GID = int(gid)
		return nil
	}
	var err error
	if k.GID, err = d.host.GroupID(d.kubeconfigGroup); err != nil {
		return fmt.Errorf("%s: there is no group %s; create it, or give its number", d.where("write-kubeconfig-group"), quote(d.kubeconfigGroup))
	}
	return nil
}

func (d *draft) checkRoles() error {
	switch off := d.Disable; {
	case off.Etcd && off.APIServer && off.ControllerManager && off.Scheduler:
		return errors.New("etcd, the API server, the controller manager and the scheduler are all disabled, which leaves no server; remove a --disable-* flag")
	case off.Etcd && d.ClusterInit && d.JoinURL == "":
		return errors.New("--cluster-init needs an etcd member, which --disable-etcd rules out; remove one, or join another server with --server")
	}
	return nil
}

func (d *draft) checkPorts() error {
	taken := map[uint16]string{2379: "etcd", 2380: "etcd", 2381: "etcd", 2382: "etcd"}
	for _, p := range []struct {
		name string
		port uint16
	}{{"https-listen-port", d.APIPort}, {"supervisor-port", d.ServerPort}, {"lb-server-port", d.BalancerPort}} {
		if owner, ok := taken[p.port]; ok {
			return fmt.Errorf("%s: port %d is also used by %s; give each a port of its own", d.where(p.name), p.port, owner)
		}
		taken[p.port] = d.where(p.name)
	}
	if d.ServerPort == k3sJoinPort {
		return fmt.Errorf("%s: nobody could join on port %d, which --server takes to mean %d; choose another", d.where("supervisor-port"), k3sJoinPort, joinPort)
	}
	return nil
}

func (d *draft) checkHeartbeat() error {
	const shortest = 100 * time.Millisecond
	switch h := d.Heartbeat; {
	case h.Interval < shortest:
		return fmt.Errorf("%s: renewing every %s would flood the Kubernetes API; give at least %s", d.where("etcd-member-heartbeat-interval"), h.Interval, shortest)
	case h.Unknown < 2*h.Interval:
		return fmt.Errorf("%s: with %s, one late renewal would make a healthy member Unknown; give at least twice --etcd-member-heartbeat-interval (%s)",
			d.where("etcd-member-unknown-threshold"), h.Unknown, h.Interval)
	}
	return nil
}
