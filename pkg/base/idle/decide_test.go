package idle

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const mib = 1 << 20

func TestTheHeapGetsRoomForItsLoad(t *testing.T) {
	for name, c := range map[string]struct {
		rate    float64
		live    uint64
		age     time.Duration
		hurried bool
		want    int
	}{
		"at rest":                          {50 << 10, 60 * mib, time.Hour, false, 10},
		"a little work":                    {1.5 * mib, 60 * mib, time.Hour, false, 50},
		"busy":                             {200 * mib, 60 * mib, time.Hour, false, 200},
		"busy, with a middling heap":       {200 * mib, 128 * mib, time.Hour, false, 100},
		"busy, with a large heap":          {200 * mib, 1024 * mib, time.Hour, false, 25},
		"busy with large values":           {200 * mib, 60 * mib, time.Hour, true, 25},
		"starting":                         {200 * mib, 10 * mib, time.Second, false, 50},
		"before the first collection ends": {200 * mib, 0, 0, false, 50},
	} {
		require.Equal(t, c.want, load{bytes: c.rate}.gcPercent(c.live, c.age, c.hurried), name)
	}
}

func TestWorkCountsAtOnceAndItsEndByAndBy(t *testing.T) {
	quiet, busy := load{100 << 10, 0.02}, load{200 * mib, 1}
	require.True(t, quiet.atRest())
	require.False(t, quiet.or(busy).atRest())
	require.False(t, load{cpu: 0.9}.atRest(), "work need not allocate")
	require.False(t, busy.after(quiet, 20*time.Second).or(quiet).atRest())
	require.True(t, busy.after(quiet, time.Minute).or(quiet).atRest())
	require.True(t, quiet.after(load{10 * mib, 0.1}, time.Second).atRest(), "one scrape of its metrics is forgotten at once")
}

func TestOnlyMoreThanTheHeapMayHoldIsReleased(t *testing.T) {
	require.False(t, worthReleasing(66*mib, 60*mib, 10), "the next collection comes by itself")
	require.True(t, worthReleasing(120*mib, 60*mib, 10))
}
