package diskguard

import (
	"context"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"quorate.dev/quorate/pkg/base/reserve"
	"quorate.dev/quorate/pkg/base/watched"
)

const mib = 1 << 20

func roomWith(aboveMinFree int64) reserve.Room {
	return reserve.Room{Free: (2000 + aboveMinFree) * mib, MinFree: 2000 * mib, Margin: 1000 * mib}
}

func TestWhichVolumeIsHeld(t *testing.T) {
	before := baseline{sizes: sizes{"large": 90000 * mib, "small": mib}, free: roomWith(1100).Free}
	for name, tc := range map[string]struct {
		aboveMinFree int64
		now          sizes
		want         verdict
	}{
		"there is room":             {1000, sizes{"small": 100 * mib}, verdict{cleared: true}},
		"within the allowance":      {900, sizes{"large": 90000 * mib, "small": 201 * mib}, verdict{}},
		"the one that grows":        {500, sizes{"large": 90010 * mib, "small": 591 * mib}, verdict{hold: []string{"small"}}},
		"a new one":                 {-2000, sizes{"large": 90000 * mib, "new": 3100 * mib}, verdict{hold: []string{"new"}}},
		"an image took the room":    {-500, sizes{"large": 90100 * mib}, verdict{cleared: true}},
		"one came out of the trash": {900, sizes{"back": 50000 * mib}, verdict{}},
	} {
		room := roomWith(tc.aboveMinFree)
		before.taken = before.free - room.Free
		require.Equal(t, tc.want, judge(room, before, tc.now, room.Free), name)
	}
}

// A disk has volumes whose sizes a test sets. The one called "slow" takes a minute to measure.
type disk struct {
	growth
	ctx   context.Context
	room  reserve.Room
	sizes sizes
}

// onDisk runs a test on a clock of its own.
func onDisk(t *testing.T, aboveMinFree int64, volumes sizes, test func(*testing.T, *disk)) {
	synctest.Test(t, func(t *testing.T) {
		d := &disk{ctx: t.Context(), room: roomWith(aboveMinFree), sizes: volumes}
		d.sizeOf = func(ctx context.Context, folder string) (int64, error) {
			size := d.sizes[folder]
			if folder == "slow" {
				watched.Pause(ctx, time.Minute, nil)
			}
			return size, ctx.Err()
		}
		test(t, d)
	})
}

// tick has volumes grow, or with another name something else, and then looks. A volume that is held is no longer watched.
func (d *disk) tick(growths sizes) finding {
	for folder, size := range growths {
		if _, isVolume := d.sizes[folder]; isVolume {
			d.sizes[folder] += size
		}
		d.room.Free -= size
	}
	f := d.look(d.ctx, d.room, slices.Collect(maps.Keys(d.sizes)), nil)
	time.Sleep(shortestPause)
	synctest.Wait()
	for _, folder := range f.hold {
		delete(d.sizes, folder)
		delete(growths, folder)
	}
	return f
}

func TestWritersAreHeldAboveTheMinFree(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		paces := sizes(rapid.MapOfN(rapid.StringN(1, 3, 3), rapid.Int64Range(mib, 10*mib), 1, 4).Draw(r, "paces"))
		volumes := sizes{"idle": 50000 * mib, "slow": 50000 * mib}
		maps.Copy(volumes, paces)
		onDisk(t, rapid.Int64Range(1000, 3000).Draw(r, "room"), volumes, func(t *testing.T, d *disk) {
			for len(paces) > 0 {
				require.Empty(t, d.tick(paces).interrupt)
				require.Greater(t, d.room.Free, d.room.MinFree)
			}
			require.Len(t, d.sizes, 2, "the others are left alone")
		})
	})
}

func TestAVolumeIsNeverHeldForBeingSlowToMeasure(t *testing.T) {
	onDisk(t, 100, sizes{"slow": 50000 * mib}, func(t *testing.T, d *disk) {
		for range 10 {
			require.Equal(t, finding{open: true}, d.tick(sizes{"an image": 50 * mib}))
		}
		require.Equal(t, finding{open: true, interrupt: []string{"slow"}}, d.tick(sizes{"an image": 1000 * mib}), "half of the room has gone")
		for d.tick(nil).open {
			continue
		}
		require.Contains(t, d.sizes, "slow")
	})
}

func TestAVolumeThatTakesAllAtOnceIsHeld(t *testing.T) {
	for _, folder := range []string{"quick", "slow"} {
		for wait := range 4 { // so that the jump falls into each part of a round
			onDisk(t, 3000, sizes{folder: 0}, func(t *testing.T, d *disk) {
				for d.tick(nil).open {
					continue
				}
				d.tick(sizes{"an image": 300 * mib})
				for range wait {
					d.tick(nil)
				}
				for f := d.tick(sizes{folder: d.room.Free}); f.open; {
					f = d.tick(nil)
				}
				require.Empty(t, d.sizes, "%s after %d", folder, wait)
			})
		}
	}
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
