package addons

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/pkg/addons/netpol"
	"quorate.dev/quorate/pkg/apis/names"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/kube"
)

// Describe returns the add-ons that run, and what an operator should know of the others. askAPI is false while that is away.
func (m *Manager) Describe(ctx context.Context, askAPI bool) (running []config.Addon, notes []health.Problem) {
	v := m.view.Get()
	notes = append(v.notes(m.Config.Addons.Enable), v.dnsNotes()...)
	if askAPI && v.known && m.Settings.Flannel != config.FlannelNone {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		if exist, err := m.hasPolicies(ctx); err == nil && exist {
			nodes := m.Kube.AllNodes()
			notes = append(notes, v.policyNotes(nodes)...)
		}
	}
	return v.running(), notes
}

// notes explains the add-ons that are asked for and do not run. enabled are those in this server's own settings.
func (s State) notes(enabled []config.Addon) (notes []health.Problem) {
	for _, a := range config.AllAddons {
		if phase := s.Phases[a]; s.Wants(a) && phase.Blocker != "" {
			notes = append(notes, health.Problem{What: fmt.Sprintf("add-on %s stays off, because %s", a, phase.Blocker), Next: phase.Remedy})
		} else if s.Wants(a) && phase.Foreign != "" {
			notes = append(notes, health.Problem{What: fmt.Sprintf("add-on %s is on, but %s is no longer quorate's", a, phase.Foreign), Next: phase.Remedy})
		} else if slices.Contains(enabled, a) && len(s.disablers(a)) > 0 {
			notes = append(notes, health.Problem{What: fmt.Sprintf("add-on %s is enabled here, and disabled on another server", a), Next: s.howToEnable(a)})
		}
	}
	return notes
}

func (s State) howToEnable(a config.Addon) string {
	if servers := s.disablers(a); len(servers) > 0 {
		return fmt.Sprintf("restart %s without --disable %s", strings.Join(servers, ", "), a)
	}
	return "restart one server with --enable " + string(a)
}

// policyNotes is for a cluster that has NetworkPolicies.
func (s State) policyNotes(nodes []*corev1.Node) (notes []health.Problem) {
	if !s.Wants(config.NetworkPolicy) {
		return []health.Problem{{
			What: "there are NetworkPolicies, and quorate does not enforce them",
			Next: "unless other software does, " + s.howToEnable(config.NetworkPolicy),
		}}
	}
	failing, silent := unenforced(nodes)
	for node, reason := range failing {
		notes = append(notes, health.Problem{What: fmt.Sprintf("NetworkPolicies are not enforced on Node %s: %.300q", node, reason), Next: "see that host's log"})
	}
	slices.SortFunc(notes, func(a, b health.Problem) int { return strings.Compare(a.What, b.What) })
	if len(silent) > 0 {
		notes = append(notes, health.Problem{
			What: "these Nodes have not said that they enforce NetworkPolicies: " + strings.Join(silent, ", "),
			Next: "if this lasts, upgrade quorate on them",
		})
	}
	return notes
}

// unenforced returns the ready Nodes that fail to enforce NetworkPolicies, with their reasons, and those that have said nothing.
func unenforced(nodes []*corev1.Node) (failing map[string]string, silent []string) {
	failing = map[string]string{}
	for _, node := range nodes {
		if kube.Condition(node, corev1.NodeReady).Status != corev1.ConditionTrue ||
			kube.HasTaint(node, names.TaintNoAgent) {
			continue
		}
		switch c := kube.Condition(node, netpol.Condition); c.Status {
		case corev1.ConditionTrue:
		case corev1.ConditionFalse:
			failing[node.Name] = c.Message
		default:
			silent = append(silent, node.Name)
		}
	}
	slices.Sort(silent)
	return failing, silent
}
