package admission

import (
	"context"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/pkg/cluster/registry"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/kube"
)

const (
	// registrationTime is how long a name stays taken while its kubelet has yet to register the Node.
	registrationTime = 15 * time.Minute
	// nodeTimeout is short because other joins wait meanwhile.
	nodeTimeout = time.Second
)

// A snapshot is a View, with the records that it was made from.
type snapshot struct {
	view    View
	records registry.Records
	members quorum.Members
	kube    *kube.Clients
	// lapsed lists the agents that check has found to be gone.
	lapsed []string
}

func (g *Gate) snapshot(records registry.Records, members quorum.Members) *snapshot {
	s := &snapshot{records: records, members: members, kube: g.kube, view: View{Servers: slices.Clone(g.known)}}
	// Servers from before a reset count too: they may come back.
	for _, node := range slices.Sorted(maps.Keys(records.Servers)) {
		details, known := records.Details(node)
		server := Server{Node: node, Hosts: slices.Clone(details.Hosts)}
		if u, err := url.Parse(records.Servers[node].Value.URL); err == nil {
			server.Hosts = append(server.Hosts, u.Hostname())
		}
		if !known {
			for _, ip := range s.shownIPs(node) {
				server.Hosts = append(server.Hosts, ip.String())
			}
		}
		s.view.Servers = append(s.view.Servers, server)
	}
	for _, m := range members {
		if m.Node() != "" {
			s.view.Servers = append(s.view.Servers, Server{Node: m.Node()})
		}
	}
	for _, node := range slices.Sorted(maps.Keys(records.Agents)) {
		stored := records.Agents[node].Value
		agent := Agent{Node: node, Digest: stored.Digest, IPs: stored.IPs, Unrecorded: len(stored.IPs) == 0 && !stored.Left}
		if agent.Unrecorded {
			agent.IPs = s.shownIPs(node)
		}
		s.view.Agents = append(s.view.Agents, agent)
	}
	return s
}

// shownIPs returns the addresses that a Node shows, the node IPs first.
func (s *snapshot) shownIPs(name string) (ips []netip.Addr) {
	node, err := s.kube.Nodes.Cache().Get(name)
	if err != nil {
		return nil
	}
	for _, kind := range []corev1.NodeAddressType{corev1.NodeInternalIP, corev1.NodeExternalIP} {
		for _, address := range node.Status.Addresses {
			if ip, err := netip.ParseAddr(address.Address); err == nil && address.Type == kind {
				ips = append(ips, ip.Unmap())
			}
		}
	}
	return ips
}

// check applies a rule to the view, without the agents that turn out to be gone:
// the deletion of a Node may have been missed, or the Node never made.
func (s *snapshot) check(ctx context.Context, rule func(View) *Refusal) error {
	for {
		refusal := rule(s.view)
		if refusal == nil {
			return nil
		}
		if refusal.Agent == "" || time.Since(s.records.Agents[refusal.Agent].Value.Since) <= registrationTime {
			return serverapi.Errorf(http.StatusConflict, "%s", refusal.Message)
		}
		quick, cancel := context.WithTimeout(ctx, nodeTimeout)
		_, err := s.kube.CoreV1().Nodes().Get(quick, refusal.Agent, metav1.GetOptions{})
		cancel()
		if err == nil {
			return serverapi.Errorf(http.StatusConflict, "%s", refusal.Message)
		} else if !apierrors.IsNotFound(err) {
			return serverapi.Errorf(http.StatusServiceUnavailable, "no Kubernetes API says whether this still holds: %s", refusal.Message)
		}
		s.lapsed = append(s.lapsed, refusal.Agent)
		s.view.Agents = slices.DeleteFunc(s.view.Agents, func(a Agent) bool { return a.Node == refusal.Agent })
	}
}

// change begins a change that drops the lapsed agents, but for one whose record is about to be replaced.
func (s *snapshot) change(replaced string) *registry.Change {
	change := s.records.Change()
	for _, node := range s.lapsed {
		if node != replaced {
			change.DropAgent(node)
		}
	}
	return change
}
