package quorum

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNextDefrag(t *testing.T) {
	db := func(node string, size, inUse int64) Storage {
		return Storage{Member: nth(node, 1), Size: size, InUse: inUse, Quota: 2048}
	}
	down, busy := db("c", 0, 0), db("c", 100, 100)
	down.Health, busy.Busy = Silent, true
	churning, crowded, unscrubbed := db("b", 900, 9), db("b", 1700, 9), db("b", 9, 9)
	churning.Churning, crowded.Churning, unscrubbed.Unscrubbed = true, true, true
	for name, c := range map[string]struct {
		all     []Storage
		noSpace bool
		want    string
	}{
		"too little to gain":        {all: []Storage{db("a", 60, 1), db("b", 1000, 600)}},
		"close to the quota":        {all: []Storage{db("a", 60, 1), db("b", 1700, 1400)}, want: "b"},
		"full of Events":            {all: []Storage{db("a", 60, 1), db("b", 1700, 1536)}},
		"closer still":              {all: []Storage{db("a", 60, 1), db("b", 1800, 1700)}, want: "b"},
		"the leader last":           {all: []Storage{db("a", 900, 9), db("b", 900, 9)}, want: "b"},
		"and then the leader":       {all: []Storage{db("a", 900, 9), db("b", 9, 9)}, want: "a"},
		"not while one is down":     {all: []Storage{db("a", 9, 9), db("b", 900, 9), down}},
		"not while one is at it":    {all: []Storage{db("a", 9, 9), db("b", 900, 9), busy}, noSpace: true},
		"unless nothing is written": {all: []Storage{db("a", 9, 9), db("b", 2048, 9), down}, noSpace: true, want: "b"},
		"not pages that are reused": {all: []Storage{db("a", 9, 9), churning}},
		"unless the quota is near":  {all: []Storage{db("a", 9, 9), crowded}, want: "b"},
		"values that must go":       {all: []Storage{db("a", 9, 9), unscrubbed}, want: "b"},
		"which wait for all too":    {all: []Storage{db("a", 9, 9), unscrubbed, down}},
		"full of live data":         {all: []Storage{db("a", 2048, 2040)}, noSpace: true},
	} {
		next, _ := NextDefrag(c.all, nth("a", 1).ID, c.noSpace)
		require.Equal(t, c.want, next.Node(), name)
	}
}

func TestStaleCountOfFreePagesDoesNotKeepTheAlarm(t *testing.T) {
	stale, tidied := Storage{Member: nth("a", 1), Size: 1024, InUse: 1024, Quota: 1024}, Storage{Member: nth("b", 1), Size: 8, InUse: 8, Quota: 1024}
	next, ok := NextDefrag([]Storage{stale, tidied}, tidied.ID, true)
	require.True(t, ok)
	require.Equal(t, stale.ID, next.ID)
}
