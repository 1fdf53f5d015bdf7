// Package admission decides which host may have which node name, and a
// certificate for which names and addresses.
//
// One CA signs the certificates of servers and of kubelets, so a kubelet with a
// certificate for another host's name could pose as that host. [View] holds the
// rules, and does no I/O. [Gate] applies them to the registry in etcd.
package admission

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// View is who has which name and address.
type View struct {
	Servers []Server
	Agents  []Agent
}

// Server is a server, with the names and addresses by which clients know it. Servers may share those.
type Server struct {
	Node  string
	Hosts []string
}

// Agent is an agent, or a host that asks to be one.
type Agent struct {
	Node string
	// Digest is that of its password.
	Digest string
	// IPs are its node IPs, at most one of each family, and then its external IPs.
	IPs []netip.Addr
	// Unrecorded is set if an older server enrolled it, so that IPs are only what its Node shows.
	Unrecorded bool
}

// A Refusal says what is taken, and what to do about it.
type Refusal struct {
	Message string
	// Agent is the node name of the agent that is in the way, if it is one.
	Agent string
}

func refuse(agent, format string, args ...any) *Refusal {
	return &Refusal{Agent: agent, Message: fmt.Sprintf(format, args...)}
}

// CheckAgent refuses an agent whose certificate would carry another host's name or address.
func (v View) CheckAgent(a Agent) *Refusal {
	if v.isServer(a.Node) {
		return refuse("", "the node name %q is a server's; choose another --node-name, or delete that Node if the server is gone", a.Node)
	}
	old, enrolled := v.agent(a.Node)
	if enrolled && old.Digest != a.Digest {
		return refuse(a.Node, "the node name %[1]q belongs to another agent; choose another --node-name, "+
			"or if this host replaces it, run `kubectl delete node %[1]s`", a.Node)
	}
	hosts := a.hosts()
	for _, host := range hosts {
		if ip, _ := netip.ParseAddr(host); ip.IsLoopback() || ip.IsUnspecified() || ip.Is4In6() {
			return refuse("", "%s is a name or address of a server; give this agent its own --node-name and --node-ip", host)
		}
		for _, s := range v.Servers {
			// A wildcard that came later does not turn out the agents of its domain.
			if s.has(host) || (!enrolled && s.covers(host)) {
				return refuse("", "%s is a name or address of a server; give this agent its own --node-name and --node-ip, "+
					"or run `kubectl delete node %s` if that server is gone", host, s.Node)
			}
		}
	}
	for _, other := range v.Agents {
		for _, host := range other.hosts() {
			if other.Node == a.Node || !slices.Contains(hosts, host) {
				continue
			}
			// Agents behind one NAT have one external IP. The API server calls kubelets at their node IPs.
			behindOneNAT := a.isExternal(host) && other.isExternal(host)
			// Older servers allowed this, and the other is likely the Node of a host that is gone.
			allowedBefore := old.Unrecorded && other.Unrecorded && slices.Contains(old.hosts(), host)
			if !behindOneNAT && !allowedBefore {
				return refuse(other.Node, "%[1]s is a name or address of agent %[2]s; give this agent its own --node-name and --node-ip, "+
					"or run `kubectl delete node %[2]s` if that agent is gone", host, other.Node)
			}
		}
	}
	return nil
}

// CheckServer refuses a server that would take an agent's node name, or a name or
// address for which an agent has a certificate. What servers have already is not refused.
func (v View) CheckServer(s Server) *Refusal {
	if _, taken := v.agent(s.Node); taken && !v.isServer(s.Node) {
		return refuse(s.Node, "the node name %[1]q belongs to an agent; choose another --node-name, "+
			"or if this server replaces it, run `kubectl delete node %[1]s`", s.Node)
	}
	for _, a := range v.Agents {
		for _, host := range a.hosts() {
			if s.has(host) && !slices.ContainsFunc(v.Servers, func(other Server) bool { return other.has(host) }) {
				return refuse(a.Node, "%[1]s is a name or address of agent %[2]s, which could pose as this server; "+
					"choose another --tls-san or address, or run `kubectl delete node %[2]s` if that agent is gone", host, a.Node)
			}
		}
	}
	return nil
}

func (v View) isServer(node string) bool {
	return slices.ContainsFunc(v.Servers, func(s Server) bool { return s.Node == node })
}

func (v View) agent(node string) (Agent, bool) {
	if i := slices.IndexFunc(v.Agents, func(a Agent) bool { return a.Node == node }); i >= 0 {
		return v.Agents[i], true
	}
	return Agent{}, false
}

func (s Server) has(host string) bool { return host == s.Node || slices.Contains(s.Hosts, host) }

// covers reports whether a wildcard of the server's matches host.
func (s Server) covers(host string) bool {
	_, domain, ok := strings.Cut(host, ".")
	return ok && slices.Contains(s.Hosts, "*."+domain)
}

// hosts returns what the agent's certificate carries. A node name may itself be an IPv4 address.
func (a Agent) hosts() []string {
	hosts := []string{a.Node}
	for _, ip := range a.IPs {
		hosts = append(hosts, ip.String())
	}
	return hosts
}

// isExternal reports whether one of the agent's hosts is neither its name nor a node IP.
// A request does not say where the node IPs end, so a second family counts as one.
func (a Agent) isExternal(host string) bool {
	nodeIPs := min(len(a.IPs), 1)
	if len(a.IPs) > 1 && a.IPs[0].Is4() != a.IPs[1].Is4() {
		nodeIPs = 2
	}
	return !slices.Contains(a.hosts()[:1+nodeIPs], host)
}
