package rollout

import (
	"fmt"
	"slices"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/rollout/upgrade"
)

func targetOf(spec api.Spec, node string) release.Target {
	version, digests := spec.Version, spec.Digests
	if i := slices.IndexFunc(spec.Members, func(m api.MemberSpec) bool { return m.Name == node }); i >= 0 && (spec.Members[i].Version != version || len(spec.Members[i].Digests) > 0) {
		version, digests = spec.Members[i].Version, spec.Members[i].Digests
	}
	t := release.Target{Version: string(version), Digests: map[string]string{}}
	for arch, digest := range digests {
		t.Digests[arch] = string(digest)
	}
	return t
}

// WantsOtherVersion reports whether the spec asks any of these servers for a version that it does not run.
func WantsOtherVersion(spec api.Spec, entries []model.Server) bool {
	return slices.ContainsFunc(entries, func(s model.Server) bool {
		target := targetOf(spec, s.Node).Version
		return target != "" && target != s.Version
	})
}

// ToUpgrade returns the servers that an upgrade covers, or a refusal of the spec.
// Retired servers are on their way out, and may be off already.
func ToUpgrade(spec api.Spec, list model.Roster, ledger quorum.Ledger) ([]model.Server, *upgrade.Step) {
	entries := slices.DeleteFunc(list.Current(), func(s model.Server) bool { return ledger.IsRetired(s.Node) })
	for _, m := range spec.Members {
		if !slices.ContainsFunc(entries, func(s model.Server) bool { return s.Node == m.Name }) {
			message := fmt.Sprintf("spec.members names %q, which is no server's Node; correct or remove that entry", m.Name)
			return nil, &upgrade.Step{Reason: release.ReasonRefused, Message: message}
		}
	}
	return entries, nil
}

// MustPause reports whether a spec that may be from another time would start a change.
func MustPause(spec api.Spec) bool {
	return !spec.Paused && (spec.Size != 0 || spec.Version != "" || len(spec.Members) > 0)
}

// progressOf returns where the cluster stands with its size. An upgrade or a rotation then shows its own step.
func progressOf(object api.EtcdCluster, minimum release.Versions, servers []api.Server, sizing *quorum.Refusal) *health.Progress {
	p := &health.Progress{Generation: object.Generation, Size: object.Spec.Size, Version: minimum.Quorate, Servers: servers}
	if sizing != nil {
		p.Reason, p.Message, p.Halted = health.Reason(sizing.Reason), sizing.Message, sizing.Reason != quorum.Resizing
	}
	return p
}

func describe(list model.Roster, view quorum.View) (all []api.Server) {
	for _, s := range list.Current() {
		role := api.ServerNoMember
		switch m, listed := view.Members.OfNode(s.Node); {
		case listed && m.Learner:
			role = api.ServerLearner
		case listed:
			role = api.ServerVoter
		case view.Ledger.IsRetired(s.Node):
			role = api.ServerRetired
		case slices.ContainsFunc(view.Available(), func(standby quorum.Standby) bool { return standby.Node() == s.Node }):
			role = api.ServerStandby
		}
		all = append(all, api.Server{Node: s.Node, Role: role, Version: s.Version})
	}
	return all
}

// specToRestore returns the spec for an EtcdCluster that is missing, and whether that is known to be
// all of its last one. deleted is the last deletion that this server saw, and followed the size and
// pause that the members have been following. The result starts no change that was not asked for.
func specToRestore(saved, deleted cluster.SavedSpec, followed quorum.Declaration) (spec api.Spec, complete bool) {
	if saved.UID != "" && deleted.UID == saved.UID {
		return deleted.Spec, true
	}
	spec = saved.Spec
	if followed == (quorum.Declaration{Size: int(spec.Size), Paused: spec.Paused}) {
		return spec, true
	}
	// The copy may be out of date, as earlier releases keep none while they lead. Its version then waits for a check.
	spec.Size = int32(followed.Size)
	spec.Paused = spec.Paused || followed.Paused || spec.Version != "" || len(spec.Members) > 0
	return spec, false
}
