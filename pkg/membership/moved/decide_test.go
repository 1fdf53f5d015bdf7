package moved

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

// viewOf is that of the first of some sightings. Each is a member, its address, and a + if it has a leader.
// The members a, b and c are listed at the addresses a, b and c.
func viewOf(sightings, asked string) (v view) {
	id := func(letter byte) quorum.ID { return quorum.ID(letter) }
	for _, m := range []byte("abc") {
		v.listed = append(v.listed, quorum.Member{ID: id(m), Name: string(m), PeerURL: string(m)})
	}
	for word := range strings.FieldsSeq(sightings) {
		v.others = append(v.others, Sighting{Member: id(word[0]), PeerURL: word[1:2], URL: word[1:2], Led: strings.HasSuffix(word, "+")})
	}
	for _, m := range []byte(asked) {
		v.asked = append(v.asked, id(m))
	}
	v.self, v.others = v.others[0], v.others[1:]
	return v
}

func TestPlan(t *testing.T) {
	for name, c := range map[string]struct {
		sightings, asked, links, mute, refusal string
		unproven, isCopy, settled              bool
	}{
		"nothing has moved":                       {sightings: "aa+ bb+", asked: "abc", settled: true},
		"all have":                                {sightings: "ax by cz", asked: "abc", links: "by cz", unproven: true},
		"a majority is enough":                    {sightings: "ax by", asked: "abc", links: "by", unproven: true},
		"alone it waits":                          {sightings: "ax", asked: "abc", unproven: true},
		"an old address has yet to be asked":      {sightings: "ax by cz", asked: "ac", links: "cz", unproven: true},
		"one that has a leader needs no check":    {sightings: "ax by+", asked: "abc", links: "by"},
		"a member that is off has lost its place": {sightings: "ax bc", asked: "abc", links: "bc", mute: "c", unproven: true},
		"so has one whose place this one has":     {sightings: "ab", asked: "abc", mute: "b", unproven: true},
		"this one is a copy":                      {sightings: "ax aa by", asked: "abc", refusal: "is a copy of that server's", isCopy: true},
		"it is one of two copies":                 {sightings: "ax az by", asked: "abc", refusal: "at both x and z"},
		"another is a copy":                       {sightings: "ax bb by", asked: "abc", refusal: "at both b and y", unproven: true},
		"the original goes on":                    {sightings: "aa+ ax", asked: "abc", refusal: "at both a and x", settled: true},
	} {
		t.Run(name, func(t *testing.T) {
			v := viewOf(c.sightings, c.asked)
			p := v.plan()
			var links, mute []string
			for _, m := range v.listed {
				if at := p.links[m.ID]; at != "" {
					links = append(links, m.Name+at)
				}
			}
			for _, id := range p.mute {
				mute = append(mute, string(rune(id)))
			}
			require.Equal(t, c.links, strings.Join(links, " "))
			require.Equal(t, c.mute, strings.Join(mute, " "))
			require.Equal(t, [3]bool{c.unproven, c.isCopy, c.settled}, [3]bool{p.unproven, p.isCopy, v.settled(p)})
			if c.refusal == "" {
				require.NoError(t, p.refusal)
			} else {
				require.ErrorContains(t, p.refusal, c.refusal)
			}
		})
	}
}
