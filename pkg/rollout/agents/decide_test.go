package agents

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/base/release"
)

type turns = map[string]stage

func TestNext(t *testing.T) {
	const old, next = "v0.1.0", "v0.2.0"
	runs := func(version string) agent {
		return agent{Report: Report{Release: release.Report{Running: release.Versions{Quorate: version}}}, ready: true}
	}
	// at gives agent d its turn, and changes what is known of it.
	at := func(turn stage, edit func(*view, *agent)) func(*view) {
		return func(v *view) {
			d := runs(old)
			d.Target, d.Release.Staged.Quorate, v.rollout = next, next, rollout{v.target, turns{"d": turn}}
			edit(v, &d)
			v.agents["d"] = d
		}
	}
	crashed := &release.Obstacle{Reason: release.ReasonCrashed}
	for name, c := range map[string]struct {
		edit    func(*view)
		want    turns
		says    string
		halted  bool
		cordons bool
	}{
		"one at a time":        {edit: func(*view) {}, want: turns{"d": fetching}, says: "agents left: 2"},
		"or as many as given":  {edit: func(v *view) { v.spec.Agents.MaxUnavailable = 5 }, want: turns{"d": fetching, "e": fetching}, says: "d is fetching"},
		"only after servers":   {edit: func(v *view) { v.reached = old }, says: "once all servers"},
		"not while paused":     {edit: func(v *view) { v.spec.Paused = true }, says: "spec.paused", halted: true},
		"never back":           {edit: func(v *view) { v.agents["d"] = runs("v0.3.0") }, want: turns{"e": fetching}, says: "left: 1"},
		"one that is off":      {edit: func(v *view) { v.agents = map[string]agent{"d": {Report: runs(old).Report}} }, says: "d will get v0.2.0"},
		"one not heard from":   {edit: func(v *view) { v.agents = map[string]agent{"d": {ready: true}} }, says: "first report of the agent on d"},
		"a restart once ready": {edit: at(fetching, func(*view, *agent) {}), want: turns{"d": restarting}, says: "d to be Ready"},
		"or a drain first":     {edit: at(fetching, func(v *view, _ *agent) { v.spec.Agents.Drain = true }), want: turns{"d": draining}, says: "draining d", cordons: true},
		"which a budget holds": {
			edit: at(draining, func(v *view, d *agent) { v.spec.Agents.Drain, d.undrained = true, "a budget" }), want: turns{"d": draining}, says: "a budget", cordons: true,
		},
		"going off loses the turn":   {edit: at(fetching, func(_ *view, d *agent) { d.ready = false }), want: turns{"e": fetching}, says: "left: 1"},
		"but not after the restart":  {edit: at(restarting, func(_ *view, d *agent) { d.ready = false }), want: turns{"d": restarting}, says: "left: 2"},
		"a trial keeps the turn":     {edit: at(restarting, func(_ *view, d *agent) { *d = runs(next); d.Release.OnTrial = true }), want: turns{"d": restarting}, says: "left: 2"},
		"and its end passes it on":   {edit: at(restarting, func(_ *view, d *agent) { *d = runs(next) }), want: turns{"e": fetching}, says: "left: 1"},
		"an older failure is no bar": {edit: at(fetching, func(_ *view, d *agent) { d.Target, d.Release.Obstacle = "v0.1.5", crashed }), want: turns{"d": fetching}, says: "left: 2"},
		"a rollback stops all others, and uncordons": {
			edit: at(restarting, func(v *view, d *agent) {
				v.spec.Agents.MaxUnavailable, v.spec.Agents.Drain, d.Release.Obstacle = 5, true, crashed
			}),
			want: turns{"d": restarting}, says: "d did not become Ready on v0.2.0, and is back on v0.1.0", halted: true,
		},
	} {
		v := view{
			spec: api.Spec{Agents: api.AgentsSpec{Upgrade: true}}, target: release.Target{Version: next}, reached: next,
			agents: map[string]agent{"d": runs(old), "e": runs(old)},
		}
		c.edit(&v)
		got, progress := v.next()
		require.Equal(t, c.want, got.Turns, name)
		require.Contains(t, progress.Message, c.says, name)
		require.Equal(t, c.halted, progress.Halted, name)
		require.Equal(t, c.cordons, v.cordons(got, "d"), name)

		v.spec.Agents.Upgrade = false
		got, progress = v.next()
		require.True(t, got.Turns == nil && progress == nil, name)
	}
}

func TestPodsToEvict(t *testing.T) {
	pod := func(name, owner string, phase corev1.PodPhase) (p corev1.Pod) {
		if p.Name, p.Status.Phase = name, phase; owner != "" {
			p.OwnerReferences = []metav1.OwnerReference{{Kind: owner, Controller: new(true)}}
		}
		return p
	}
	static := pod("static", "Node", corev1.PodRunning)
	static.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "x"}
	pods := []corev1.Pod{pod("web", "ReplicaSet", corev1.PodRunning), pod("logs", "DaemonSet", corev1.PodRunning), pod("done", "", corev1.PodSucceeded), static}
	evict, unowned := podsToEvict(pods)
	require.Equal(t, pods[:1], evict)
	require.Nil(t, unowned)
	evict, unowned = podsToEvict(append(pods, pod("debug", "", corev1.PodRunning)))
	require.Empty(t, evict)
	require.Equal(t, "debug", unowned.Name)
}

func TestAnAgentFetchesOnlyReleases(t *testing.T) {
	for name, allowed := range map[string]bool{
		"quorate-v0.2.0-linux-arm64.tar.gz": true, "v0.2.0-rc.1/sha256sum-amd64.txt": true,
		"../quorate-v0.2.0-linux-arm64.tar.gz": false, "v0/../../sha256sum-amd64.txt": false, "notes.txt": false,
	} {
		require.Equal(t, allowed, releaseFile.MatchString(name), name)
	}
}
