package addons

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/pkg/addons/applier"
	"quorate.dev/quorate/pkg/addons/netpol"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/cluster/model"
)

var a, b = model.Server{Node: "a", ID: "1"}, model.Server{Node: "b", ID: "2"}

func TestServersSettleOnOneState(t *testing.T) {
	lb, both := []config.Addon{config.ServiceLB}, []model.Server{a, b}
	require.Zero(t, State{}.With(a, config.AddonChoice{}, both), "an older cluster stays as it is")

	s := State{}.With(a, config.AddonChoice{Enable: lb}, both).With(a, config.AddonChoice{}, both)
	require.True(t, s.Wants(config.ServiceLB), "it outlasts the flag")
	s = s.With(b, config.AddonChoice{Disable: lb}, both)
	require.Equal(t, s, s.With(a, config.AddonChoice{Enable: lb}, both), "two servers do not take turns")
	require.False(t, s.Wants(config.ServiceLB))
	require.Contains(t, s.notes(lb)[0].Next, "restart b without")
	require.True(t, s.With(b, config.AddonChoice{}, both).Wants(config.ServiceLB))

	alone := s.With(a, config.AddonChoice{}, []model.Server{a})
	require.False(t, alone.Wants(config.ServiceLB), "the server that disabled it is gone")
	require.True(t, alone.With(a, config.AddonChoice{Enable: lb}, []model.Server{a}).Wants(config.ServiceLB))
}

func TestAnOlderAPIServerHoldsTheMetricsAPIBack(t *testing.T) {
	servers := []model.Server{{Node: "new", API: "x", Metrics: true}, {Node: "only-etcd"}}
	require.Zero(t, metricsBlocker(servers))
	require.Contains(t, metricsBlocker(append(servers, model.Server{Node: "old", API: "x"})).Blocker, "of old")
}

func TestNodesThatEnforceNothingAreNamed(t *testing.T) {
	node := func(name string, enforces corev1.ConditionStatus) *corev1.Node {
		return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{
			{Type: corev1.NodeReady, Status: corev1.ConditionTrue}, {Type: netpol.Condition, Status: enforces},
		}}}
	}
	nodes := []*corev1.Node{node("fine", corev1.ConditionTrue), node("broken", corev1.ConditionFalse), node("older", "")}
	notes := State{Enabled: config.AllAddons}.policyNotes(nodes)
	require.Len(t, notes, 2)
	require.Contains(t, notes[0].What, "Node broken")
	require.Contains(t, notes[1].What, "NetworkPolicies: older")

	g, now := &policyGuard{}, time.Now()
	require.Equal(t, []string{"broken"}, g.openNodes(nodes, false, now), "the author of the first policy is warned")
	require.Equal(t, []string{"broken"}, g.openNodes(nodes, true, now.Add(time.Hour)))
	require.Equal(t, []string{"broken", "older"}, g.openNodes(nodes, true, now.Add(time.Hour+keepInterval)))
}

func TestPoliciesAreBackOnceNoServerDisablesThem(t *testing.T) {
	none, off := config.AddonChoice{}, config.AddonChoice{Disable: []config.Addon{config.NetworkPolicy}}
	both, onlyA := []model.Server{a, b}, []model.Server{a}
	s := State{Enabled: config.AllAddons}.With(a, none, both).With(b, none, both).With(b, off, both)
	require.Equal(t, s, s.With(a, none, both), "two servers do not take turns")
	require.False(t, s.Wants(config.NetworkPolicy))
	require.True(t, s.With(a, none, onlyA).Wants(config.NetworkPolicy))

	late := model.Server{Node: "c", ID: "3"}
	rest := []model.Server{a, late}
	require.True(t, s.With(late, none, rest).With(a, none, rest).Wants(config.NetworkPolicy), "whichever server looks first")

	restored := model.Server{Node: "a", ID: "4"}
	require.False(t, s.With(restored, none, []model.Server{restored}).Wants(config.NetworkPolicy), "a restore on another host keeps the choice")
}

func TestCoreDNSChangesOnlyWhenAllServersAgree(t *testing.T) {
	none, off := ChoiceOf(&config.Server{}), ChoiceOf(&config.Server{Disable: config.Disable{CoreDNS: true}})
	v := view{known: true, servers: []model.Server{a, b}}
	for _, step := range []struct {
		server model.Server
		choice config.AddonChoice
		want   dnsWish
	}{{a, none, dnsDeployed}, {a, off, dnsAsItIs}, {b, off, dnsRemoved}, {a, none, dnsAsItIs}, {b, none, dnsDeployed}} {
		v.State = v.With(step.server, step.choice, v.servers)
		require.Equal(t, step.want, v.dns())
		require.Equal(t, step.want == dnsAsItIs, len(v.dnsNotes()) == 1)
	}
	require.Equal(t, dnsAsItIs, view{}.dns())
}

func TestAJoiningServerTurnsNothingOnOrOff(t *testing.T) {
	words := func(w ...config.Addon) []config.Addon { return append([]config.Addon{}, w...) }
	v := view{known: true, servers: []model.Server{a}, State: State{Enabled: words(config.LocalStorage, config.NetworkPolicy, config.ServiceLB)}}
	require.NoError(t, v.checkJoiner(words(config.HelmController), false), "it is off anyway")
	require.ErrorContains(t, v.checkJoiner(words(config.NetworkPolicy), false), "--disable network-policy")
	require.ErrorContains(t, v.checkJoiner(words(coreDNS), false), "--disable coredns")
	require.NoError(t, v.checkJoiner(words(coreDNS, config.LocalStorage), true), "K3s lets its servers differ in these")
	require.Error(t, v.checkJoiner(words(config.NetworkPolicy), true))

	v.DisabledBy = map[string][]config.Addon{"a": {coreDNS, config.ServiceLB}}
	require.NoError(t, v.checkJoiner(words(coreDNS, config.ServiceLB), false))
	require.NoError(t, v.checkJoiner(words(coreDNS), false))
	require.ErrorContains(t, v.checkJoiner(words(), false), "add --disable coredns")
}

func TestAnothersObjectStopsNoAddonThatRuns(t *testing.T) {
	theirs := applier.Conflict{Object: "Role theirs", HandOver: "delete the object"}
	for _, word := range config.AllAddons {
		r := row{word: word}
		require.False(t, r.next(Phase{}, nil, theirs).Running)
		next := r.next(Phase{Running: true}, nil, theirs)
		require.True(t, next.Running)
		require.Contains(t, State{Enabled: config.AllAddons}.withPhase(word, &next).notes(nil)[0].What, "theirs is no longer quorate's")
		require.Equal(t, Phase{Running: true}, r.next(next, nil, applier.Conflict{}))
	}
}

func TestWhatThePoliciesAuthorsAreTold(t *testing.T) {
	on := State{Enabled: config.AllAddons}
	require.Empty(t, on.warning(nil))
	require.Contains(t, on.warning([]string{"b", "c"}), "on b and c")
	require.Contains(t, State{}.warning(nil), "--enable network-policy")
	require.Contains(t, on.withPhase(config.NetworkPolicy, &Phase{Blocker: "X is not quorate's"}).warning(nil), "X is not")
	on.DisabledBy = map[string][]config.Addon{"b": {config.NetworkPolicy}}
	require.Contains(t, on.warning(nil), "restart b without --disable network-policy")
}
