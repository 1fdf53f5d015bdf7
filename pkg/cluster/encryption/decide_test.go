package encryption

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/cluster/model"
)

// kinds of server, by a word for what each does and one for its flag.
var kinds = map[string]model.Server{
	"older":     {API: "x"},
	"trial":     {API: "x", OnTrial: true, Secrets: model.SecretsState{Writes: model.EncryptionOff}},
	"plain":     {API: "x", Secrets: model.SecretsState{Writes: model.EncryptionOff}},
	"plain=off": {API: "x", Secrets: model.SecretsState{Writes: model.EncryptionOff, Flag: config.Off}},
	"on":        {API: "x", Secrets: model.SecretsState{Writes: model.EncryptionOn}},
	"on=on":     {API: "x", Secrets: model.SecretsState{Writes: model.EncryptionOn, Flag: config.On}},
	"own":       {API: "x", Secrets: model.SecretsState{Writes: model.EncryptionOwn}},
	"etcd":      {Secrets: model.SecretsState{Writes: model.NoAPIServer}},
	"etcd=off":  {Secrets: model.SecretsState{Writes: model.NoAPIServer, Flag: config.Off}},
}

func serversOf(words []string) servers {
	var entries []model.Server
	for i, word := range words {
		e := kinds[word]
		e.Node = string(rune('a' + i))
		entries = append(entries, e)
	}
	return sortServers(entries)
}

func TestNext(t *testing.T) {
	for _, tc := range []struct {
		from    Stage
		servers string
		want    Stage
		// note is empty if status has nothing to say afterwards.
		note string
	}{
		{Undecided, "plain older", Undecided, "until b runs this release"},
		{Undecided, "trial plain", Undecided, "until a runs this release"},
		{Undecided, "plain plain etcd", Rewriting, "has begun on a and b"},
		{Undecided, "on=on on", Rewriting, "are being encrypted"},
		{Undecided, "plain=off plain=off", Off, ""},
		{Undecided, "etcd=off plain", Off, "because of --secrets-encryption=false on a"},
		{Undecided, "own own", Undecided, ""},
		{Off, "plain plain", Off, "has recorded --secrets-encryption=false"},
		{Off, "on=on plain", Rewriting, "has begun on b"},
		{Off, "on=on plain=off", Off, "false on b"},
		{Erasing, "on etcd", Erasing, "being erased"},
		{Erasing, "on plain", Rewriting, "has begun on b"},
		{Done, "on etcd=off", Done, ""},
		{Done, "on older", Rewriting, "until b runs this release"},
		{Done, "on plain=off", Rewriting, "false on b"},
		{Done, "plain=off plain=off etcd", Off, ""},
		{Done, "own", Rewriting, ""},
	} {
		t.Run(fmt.Sprintf("%s with %s", tc.from, tc.servers), func(t *testing.T) {
			s := serversOf(strings.Fields(tc.servers))
			next := Record{Stage: tc.from}.next(s)
			require.Equal(t, tc.want, next.Stage)
			if notes := next.notes(s, ""); tc.note == "" {
				require.Empty(t, notes)
			} else {
				require.Len(t, notes, 1)
				require.Contains(t, notes[0].What, tc.note)
			}
		})
	}
}

func TestOnlyTheOperatorTurnsItOff(t *testing.T) {
	var words []string
	for word := range kinds {
		words = append(words, word)
	}
	slices.Sort(words)
	rapid.Check(t, func(t *rapid.T) {
		from := Record{Stage: rapid.SampledFrom([]Stage{Undecided, Off, Rewriting, Erasing, Done}).Draw(t, "stage")}
		drawn := rapid.SliceOfN(rapid.SampledFrom(words), 1, 5).Draw(t, "servers")
		s := serversOf(drawn)
		next := from.next(s)
		require.Equal(t, next, next.next(s), "the record never goes back and forth")
		if from.Encrypts(false) && !next.Encrypts(false) {
			require.Subset(t, []string{"plain=off", "etcd", "etcd=off"}, drawn)
		}
		if !from.Encrypts(false) && next.Encrypts(false) {
			require.Subset(t, []string{"plain", "on", "on=on", "etcd"}, drawn)
		}
		if next.Stage == Done || next.Stage == Erasing {
			require.NotContains(t, drawn, "older")
			require.NotContains(t, drawn, "plain")
			require.NotContains(t, drawn, "plain=off")
		}
	})
}

func TestAClusterThatHasAlwaysEncryptedHasNothingToDo(t *testing.T) {
	r := Record{}.Or(config.Shared{FoundedEncrypting: true})
	require.Equal(t, r, r.next(serversOf([]string{"on", "etcd"})))
	require.True(t, r.Encrypts(false))
	require.Zero(t, r.ReadableBefore())
	require.Equal(t, Off, Record{Stage: Off}.Or(config.Shared{FoundedEncrypting: true}).Stage)
}
