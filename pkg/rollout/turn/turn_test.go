package turn

import (
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/etcd/etcdtest"
	"quorate.dev/quorate/pkg/rollout/restart"
)

func TestOfTwoThatSawTheSameOnlyOneTakesATurn(t *testing.T) {
	ctx, kv := t.Context(), etcdtest.Start(t)
	upgrade := func(read restart.Records) error {
		return Write(ctx, kv, read, UpgradeRecord, restart.Upgrade{Restarting: "a"})
	}
	catchUp := func(read restart.Records) error {
		return Write(ctx, kv, read, RotationRecord, restart.Rotation{Restarting: "b"})
	}
	// From the third round on, the write only repeats what is there.
	for _, race := range [][2]func(restart.Records) error{{upgrade, catchUp}, {catchUp, upgrade}, {upgrade, catchUp}, {catchUp, catchUp}} {
		read, err := Read(ctx, kv)
		require.NoError(t, err)
		require.NoError(t, race[0](read))
		require.ErrorIs(t, race[1](read), cluster.ErrConflict)
	}
	read, err := Read(ctx, kv)
	require.NoError(t, err)
	require.Equal(t, "a", read.Upgrade.Restarting)
	require.Equal(t, "b", read.Rotation.Restarting)
}
