package backup

import (
	"bytes"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"quorate.dev/quorate/pkg/apis/names"
)

// heartbeatPeriods returns how many delta periods may pass before a file is written for heartbeats alone. They wait no
// more than a minute, so that after a crash etcd's history still has them.
func heartbeatPeriods(period time.Duration) int { return int(min(6, time.Minute/period)) }

// isHeartbeat reports whether a change only renews Leases by which Nodes and the control plane show that they are alive.
// Those are renewed again after any restore.
func isHeartbeat(c Change) bool {
	return !slices.ContainsFunc(c.Events, func(e *mvccpb.Event) bool { return !renewsOwnLease(e) })
}

func renewsOwnLease(e *mvccpb.Event) bool {
	lease, isLease := bytes.CutPrefix(e.Kv.Key, []byte("/registry/leases/"))
	if !isLease || e.Type != mvccpb.Event_PUT || e.Kv.Version == 1 {
		return false
	}
	namespace, name, _ := strings.Cut(string(lease), "/")
	if namespace != "kube-system" {
		return namespace == "kube-node-lease"
	}
	return name == "kube-controller-manager" || name == "kube-scheduler" ||
		slices.ContainsFunc([]string{names.LabelMemberLease, names.LabelSnapshotLease, "apiserver.kubernetes.io/identity"},
			func(label string) bool { return bytes.Contains(e.Kv.Value, []byte(label)) })
}
