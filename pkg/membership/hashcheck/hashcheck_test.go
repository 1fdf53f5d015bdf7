package hashcheck

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"pgregory.net/rapid"

	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// compared takes one letter for each voter: its hash, ! if it cannot read its data, or - if it gave no answer.
// A capital is that hash from a copy.
func compared(letters string) outcome {
	var voters quorum.Members
	heard := map[quorum.ID]witness{}
	for i, letter := range letters {
		id := quorum.ID(i + 1)
		voters = append(voters, quorum.Member{ID: id, Health: quorum.Healthy})
		if letter != '-' {
			heard[id] = witness{quorum.Hash(strings.Trim(strings.ToLower(string(letter)), "!")), unicode.IsUpper(letter)}
		}
	}
	return compare(voters, heard)
}

func TestOnlyTheOddOneOutOfAMajorityIsReplaced(t *testing.T) {
	for letters, want := range map[string]struct {
		replace  quorum.ID
		problems int
	}{
		"aaa": {}, "aa-": {}, "a--": {}, "---": {}, "aa": {}, "aa---": {},
		"aab": {3, 1}, "baa": {1, 1}, "a!a": {2, 1}, "aabba": {3, 2},
		"ab": {0, 2}, "ab-": {0, 2}, "abc": {0, 3}, "a!!": {0, 3}, "aabb": {0, 4}, "aab--": {0, 3}, "!--": {0, 1},
		"aAb": {0, 3}, "aaB": {3, 1}, "aAAbb": {0, 5}, "aaaAb": {5, 1}, "AAA": {}, "aA-": {},
	} {
		o := compared(letters)
		odd, _ := toReplace(o, o)
		require.Equal(t, want.replace, odd.ID, letters)
		require.Len(t, o.problems(), want.problems, letters)
	}
}

// One bit flips. From then on members are sent each other's databases, miss comparisons, and are found sound, in any order.
func TestCopiesOfACorruptMemberNeverOutvoteASoundOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		contents := bytes.Repeat([]byte("a"), rapid.IntRange(2, 7).Draw(t, "voters"))
		member := rapid.IntRange(0, len(contents)-1)
		contents[member.Draw(t, "corrupt")] = 'x'
		t.Repeat(map[string]func(*rapid.T){
			"copy": func(t *rapid.T) { contents[member.Draw(t, "to")] = bytes.ToUpper(contents)[member.Draw(t, "from")] },
			"compare": func(t *rapid.T) {
				heard := slices.Clone(contents)
				for _, i := range rapid.SliceOfN(member, 0, 2).Draw(t, "silent") {
					heard[i] = '-'
				}
				o := compared(string(heard))
				if odd, ok := toReplace(o, o); ok {
					require.EqualValues(t, 'x', bytes.ToLower(contents)[odd.ID-1], "%s", heard)
				}
				for _, m := range o.agreed {
					contents[m.ID-1] = bytes.ToLower(contents)[m.ID-1]
				}
			},
		})
	})
}

func TestAReplacementNeedsTwoComparisonsAndHealthyOthers(t *testing.T) {
	leaving := compared("aab")
	leaving.agreed[0].Leaving = true
	for _, pair := range [][2]outcome{
		{compared("aab"), compared("aaa")}, {compared("aab"), compared("aba")}, {compared("abc"), compared("aab")}, {compared("aab"), leaving},
	} {
		_, ok := toReplace(pair[0], pair[1])
		require.False(t, ok, "%+v", pair)
	}
}

func TestTheRevisionIsOneThatAMajorityHas(t *testing.T) {
	revision, ok := commonRevision([]int64{90, 7, 8}, 3)
	require.True(t, ok)
	require.EqualValues(t, 8, revision)
	_, ok = commonRevision([]int64{7, 8}, 5)
	require.False(t, ok)
}

// stored is like etcd in that it finds keys by an index, and returns whatever the disk holds for them.
type stored struct {
	index [][]byte
	disk  []*mvccpb.KeyValue
	err   error
}

func (s stored) Page(_ context.Context, from []byte, limit, _ int64) ([]*mvccpb.KeyValue, error) {
	i, _ := slices.BinarySearchFunc(s.index, from, bytes.Compare)
	return s.disk[i:min(len(s.disk), i+int(limit))], s.err
}

func TestEveryFlippedBitChangesTheHash(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var s stored
		for i := range rapid.IntRange(1, 3*pageKeys).Draw(t, "keys") {
			key := fmt.Appendf(nil, "key-%03d", i)
			s.index, s.disk = append(s.index, key), append(s.disk, &mvccpb.KeyValue{Key: slices.Clone(key), Value: []byte("value")})
		}
		sound, err := hashAt(t.Context(), s, 1, false)
		require.NoError(t, err)
		require.NotEmpty(t, sound)

		kv, bit := rapid.SampledFrom(s.disk).Draw(t, "key"), rapid.IntRange(0, 39).Draw(t, "bit")
		if field := rapid.IntRange(0, 5).Draw(t, "field"); field < 2 {
			[][]byte{kv.Key, kv.Value}[field][bit/8] ^= 1 << (bit % 8)
		} else {
			*[]*int64{&kv.CreateRevision, &kv.ModRevision, &kv.Version, &kv.Lease}[field-2] ^= 1 << bit
		}
		flipped, err := hashAt(t.Context(), s, 1, true)
		require.NoError(t, err)
		require.NotEqual(t, sound, flipped)
	})
}

func TestOnlyDamageCountsAgainstAMember(t *testing.T) {
	for cause, counts := range map[error]bool{etcd.ErrCorrupt: true, mvcc.ErrFutureRev: true, mvcc.ErrCompacted: false, context.Canceled: false} {
		hash, err := hashAt(t.Context(), stored{err: cause}, 1, false)
		require.Empty(t, hash)
		require.Equal(t, counts, err == nil, cause)
	}
}
