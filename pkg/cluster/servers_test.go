package cluster

import (
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

func TestServersAreListedByNameWithTheLedgersRetirements(t *testing.T) {
	rows := Rows[model.Server]{
		"c": {Value: model.Server{Node: "c"}},
		"a": {Value: model.Server{Node: "a", Retired: true}},
		"b": {Value: model.Server{Node: "b"}},
	}
	want := []model.Server{{Node: "a"}, {Node: "b", Retired: true}, {Node: "c"}}
	require.Equal(t, want, serverList(rows, quorum.Ledger{Retired: []string{"b"}}))
}
