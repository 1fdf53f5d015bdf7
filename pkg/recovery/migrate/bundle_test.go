package migrate

import (
	"bytes"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

func partOf(name, text string) part {
	return part{name, io.NewSectionReader(strings.NewReader(text), 0, int64(len(text)))}
}

func TestWhatIsMissingOrUnknownIsNamed(t *testing.T) {
	var stored bytes.Buffer
	require.NoError(t, writeBundle(&stored, "0123456789abcdef", "token", []part{partOf("one", "1"), partOf("files", `{"../up": ""}`)}))
	bundle, err := ReadBundle(&stored, "token", t.TempDir())
	require.NoError(t, err)
	defer bundle.Close()
	var applied []int
	value := func(name string) Migrator {
		return Value(name, nil, func(int) error { return nil }, func(n int) error { applied = append(applied, n); return nil })
	}
	files := Value("files", nil, func(map[string]string) error { return nil }, func(map[string]string) error { return nil })
	for want, components := range map[string][]Migrator{
		`holds "files"`:      {value("one")},
		"lacks two":          {value("one"), files, value("two")},
		"outside the folder": {value("one"), Folder("files", t.TempDir())},
	} {
		_, err := bundle.Verify(t.Context(), components, t.Logf)
		require.ErrorContains(t, err, want)
	}
	apply, err := bundle.Verify(t.Context(), []Migrator{value("one"), files}, t.Logf)
	require.NoError(t, err)
	require.Empty(t, applied)
	require.NoError(t, apply())
	require.Equal(t, []int{1}, applied)
}

func TestFenceNeedsAMajorityOfTheVoters(t *testing.T) {
	members := quorum.Members{{Name: "a-1"}, {Name: "b-1"}, {Name: "c-1"}, {Name: "d-1", Learner: true}}
	require.ErrorContains(t, Reports{"a": {Member: "a-1"}, "b": {Member: "b-2"}, "d": {Member: "d-1"}, "e": {}}.checkMajority(members), "bring back b-1, c-1")
	require.NoError(t, Reports{"a": {Member: "a-1"}, "c": {Member: "c-1"}}.checkMajority(members))
}

// The header and the parts are fuzzed apart, since nothing random gets past the encryption between them.
func FuzzBundle(f *testing.F) {
	var packed bytes.Buffer
	require.NoError(f, pack(&packed, []part{partOf("keys", "{}")}))
	f.Add([]byte("QMIG\x010123456789abcdef\x00\x01\x02"), packed.Bytes())
	scratch := f.TempDir()
	f.Fuzz(func(t *testing.T, file, parts []byte) {
		_, err := ReadBundle(bytes.NewReader(file), "token", scratch)
		require.Error(t, err)
		b := &Bundle{parts: map[string]*datadir.Scratch{}}
		defer b.Close()
		_ = b.unpack(bytes.NewReader(parts), scratch)
		left, err := os.ReadDir(scratch)
		require.NoError(t, err)
		require.Empty(t, left)
	})
}
