package diskguard

import (
	"maps"
	"slices"
	"testing"

	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"quorate.dev/quorate/internal/reserve"
)

const mib = 1 << 20

func roomWith(aboveFloor int64) reserve.Room {
	return reserve.Room{Free: (2000 + aboveFloor) * mib, Floor: 2000 * mib, Margin: 1000 * mib}
}

func TestWhichVolumeIsHeld(t *testing.T) {
	before := baseline{sizes: sizes{"large": 90000 * mib, "small": mib}, free: roomWith(1100).Free}
	for name, tc := range map[string]struct {
		aboveFloor int64
		now        sizes
		unmeasured []string
		want       verdict
	}{
		"there is room":             {1000, sizes{"small": 100 * mib}, nil, verdict{cleared: true}},
		"within the allowance":      {900, sizes{"large": 90000 * mib, "small": 201 * mib}, nil, verdict{}},
		"the one that grows":        {500, sizes{"large": 90010 * mib, "small": 591 * mib}, nil, verdict{hold: []string{"small"}}},
		"a new one":                 {-2000, sizes{"large": 90000 * mib, "new": 3100 * mib}, nil, verdict{hold: []string{"new"}}},
		"an image took the room":    {-500, sizes{"large": 90100 * mib}, nil, verdict{cleared: true}},
		"one came out of the trash": {900, sizes{"back": 50000 * mib}, nil, verdict{}},
		"none that was measured":    {500, sizes{"small": mib}, []string{"large"}, verdict{hold: []string{"large"}}},
		"one that was measured":     {500, sizes{"small": 601 * mib}, []string{"large"}, verdict{hold: []string{"small"}}},
	} {
		room := roomWith(tc.aboveFloor)
		before.taken = before.free - room.Free
		require.Equal(t, tc.want, judge(room, before, tc.now, tc.unmeasured), name)
	}
}

// Each volume writes for ever at its own pace, as long as it is not held.
func TestWritersAreHeldAboveTheFloor(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		paces := rapid.MapOfN(rapid.StringN(1, 3, 3), rapid.Int64Range(mib, 20*mib), 1, 4).Draw(t, "paces")
		room, now := roomWith(rapid.Int64Range(1000, 3000).Draw(t, "room")), sizes{"idle": 50000 * mib}
		before, fallen := baseline{sizes: maps.Clone(now), free: room.Free}, int64(0)
		for len(paces) > 0 {
			for folder, pace := range paces {
				now[folder], room.Free, fallen, before.taken = now[folder]+pace, room.Free-pace, fallen+pace, before.taken+pace
			}
			require.Greater(t, room.Free, room.Floor)
			if fallen <= step(room) {
				continue
			}
			v := judge(room, before, now, nil)
			if fallen = 0; v.cleared {
				before = baseline{sizes: maps.Clone(now), free: room.Free}
			}
			require.False(t, slices.Contains(v.hold, "idle"))
			for _, folder := range v.hold {
				delete(paces, folder)
				delete(now, folder)
			}
		}
	})
}

func TestAMountIsTracedToItsVolume(t *testing.T) {
	volume, bound := t.TempDir(), t.TempDir()
	mounts := []*mountinfo.Info{{Major: 8, Root: "/", Mountpoint: "/"}, {Major: 8, Root: volume + "/inner", Mountpoint: bound}}
	require.True(t, placeOf(volume, mounts).contains(placeOf(bound, mounts)))
	require.False(t, placeOf(volume, mounts).contains(placeOf("/", mounts)), "a Pod that sees the whole host is not the volume's")
	require.False(t, placeOf(volume+"/missing", mounts).contains(placeOf(bound+"/missing", mounts)))
	mounts[1].Major = 9
	require.False(t, placeOf(volume, mounts).contains(placeOf(bound, mounts)), "another disk")
}
