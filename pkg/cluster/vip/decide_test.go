package vip

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/linkaddr"
)

func TestNext(t *testing.T) {
	self, other, wiped := holder{"a", "1"}, holder{"b", "2"}, holder{"a", "0"}
	const moment, long = time.Millisecond, time.Minute
	for name, c := range map[string]struct {
		view view
		want action
	}{
		"a free address is taken":                       {view{}, take},
		"but not by a server that is not ready":         {view{unreadyFor: moment}, wait},
		"the holder renews":                             {view{claim: claim{holder: self}}, renew},
		"and clears a challenge before it renews again": {view{claim: claim{self, true}, serving: true}, defend},
		"also after one failed check":                   {view{claim: claim{self, true}, serving: true, unreadyFor: moment}, defend},
		"a holder that is unwell gives way":             {view{claim: claim{self, true}, serving: true, unreadyFor: long}, release},
		"but only to a ready server":                    {view{claim: claim{holder: self}, serving: true, unreadyFor: long}, renew},
		"a restarted holder does not serve too early":   {view{claim: claim{holder: self}, unreadyFor: long}, release},
		"another holder is watched":                     {view{claim: claim{holder: other}}, watch},
		"as is this Node's former data dir":             {view{claim: claim{holder: wiped}}, watch},
		"a server that is not ready challenges nobody":  {view{claim: claim{holder: other}, unreadyFor: moment}, wait},
		"a challenge is waited out":                     {view{claim: claim{other, true}, challengedFor: takeoverWait - moment}, wait},
		"and then the address is taken":                 {view{claim: claim{other, true}, challengedFor: takeoverWait}, take},
		"an old record is no challenge":                 {view{claim: claim{holder: other}, challengedFor: long}, watch},
	} {
		c.view.self = self
		require.Equal(t, c.want, c.view.next(), name)
	}
}

// Two holders are ruled out by how these times relate.
func TestTimes(t *testing.T) {
	require.Less(t, readLimit, takeoverWait, "a late renewal must come before the probe")
	require.Greater(t, askTimeout+takeoverWait, linkaddr.Lifetime*4/3, "a silent holder must have lost the address")
	require.Less(t, interval+readLimit, linkaddr.Lifetime, "a slow read must not let the address expire")
}
