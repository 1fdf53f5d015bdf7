package state

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster/epoch"
	"quorate.dev/quorate/pkg/cluster/model"
)

const dir datadir.Dir = "/data"

var errCrash = errors.New("crashed")

// memory holds files, and fails every write after the first few.
type memory struct {
	files  map[string][]byte
	writes int
}

func (m *memory) Read(path string) ([]byte, error) {
	if data, ok := m.files[path]; ok {
		return data, nil
	}
	return nil, fs.ErrNotExist
}

func (m *memory) Write(path string, data []byte) error {
	return m.change(func() { m.files[path] = data })
}

func (m *memory) Remove(path string) error { return m.change(func() { delete(m.files, path) }) }

func (m *memory) change(do func()) error {
	if m.writes == 0 {
		return errCrash
	}
	m.writes--
	do()
	return nil
}

func secrets(password string) (s model.Secrets) {
	s.Tokens = model.Tokens{Generation: password, Passwords: map[model.Access]string{model.ServerToken: password}}
	return s
}

func TestEveryEventSurvivesACrashAfterEveryWrite(t *testing.T) {
	old, next := model.Roster{ClusterID: 1}, model.Roster{ClusterID: 2, Epoch: 1}
	establish := func(s Store) error { return s.Establish(Server{Node: "a", Founding: true}, old, secrets("old")) }
	reset := func(s Store) error { return s.CommitReset(Server{Node: "a"}, next, epoch.Reset{Cluster: 2}) }
	// A server that belongs to the new cluster has all that goes with it.
	resetIsWhole := func(c Contents) bool {
		return c.Peers.ClusterID == 1 || (c.Reset == 2 && c.Epochs.Reset.Cluster == 2 && c.StayOut == "" && !c.Founding)
	}
	for name, tc := range map[string]struct {
		empty bool
		event func(Store) error
		safe  func(Contents) bool
	}{
		"Establish": {true, establish, func(c Contents) bool {
			return !c.Established || (c.Peers.ClusterID == 1 && c.Tokens.Generation == "old")
		}},
		"Founded":  {false, Store.Founded, func(c Contents) bool { return c.Node == "a" }},
		"Started":  {false, func(s Store) error { return s.Started(config.Shared{ClusterDomain: "x"}) }, func(c Contents) bool { return c.Founding }},
		"Restored": {false, func(s Store) error { return s.Restored("flags") }, func(c Contents) bool { return c.Node == "a" }},
		"SetTokens": {false, func(s Store) error { return s.SetTokens(secrets("new")) }, func(c Contents) bool {
			return c.Tokens.Is(model.ServerToken, c.Tokens.Generation)
		}},
		"SetFence": {false, func(s Store) error { return s.SetFence(model.Migration{Revoked: []string{"e"}}) }, func(c Contents) bool {
			return c.Established
		}},
		"RememberPeers": {false, func(s Store) error { return s.RememberPeers(next, epoch.Record{Cluster: 2}) }, func(c Contents) bool {
			return c.Peers.ClusterID == 1 || c.Epochs.Cluster == 2
		}},
		"CommitReset": {false, reset, resetIsWhole},
		"ReplaceIdentity": {false, func(s Store) error {
			return s.ReplaceIdentity(func() error {
				return inOrder(func() error { return s.SetTokens(secrets("new")) }, func() error { return reset(s) })
			})
		}, func(c Contents) bool {
			return c.Restoring || (resetIsWhole(c) && (c.Tokens.Generation == "new") == (c.Peers.ClusterID == 2))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			before := &memory{map[string][]byte{}, -1}
			if s := OpenOn(dir, before); !tc.empty {
				require.NoError(t, errors.Join(establish(s), s.StayOut("removed")))
			}
			whole := &memory{maps.Clone(before.files), -1}
			require.NoError(t, tc.event(OpenOn(dir, whole)))
			require.NotEqual(t, before.files, whole.files)

			for writes := range -1 - whole.writes {
				files := &memory{maps.Clone(before.files), writes}
				s := OpenOn(dir, files)
				require.ErrorIs(t, tc.event(s), errCrash)
				contents, err := s.Read()
				require.NoError(t, err)
				require.True(t, tc.safe(contents), "after %d writes: %+v", writes, contents)

				files.writes = -1
				require.NoError(t, tc.event(s))
				require.Equal(t, whole.files, files.files, "run again after %d writes", writes)
			}
		})
	}
}

func TestAMissingFileIsEmptyAndADamagedOneAnError(t *testing.T) {
	dir := datadir.Dir(t.TempDir())
	s := Open(dir)
	contents, err := s.Read()
	require.NoError(t, err)
	require.Zero(t, contents)

	require.NoError(t, s.Establish(Server{Node: "a"}, model.Roster{ClusterID: 1}, secrets("old")))
	require.NoError(t, os.WriteFile(dir.Fence(), []byte("{"), 0o600))
	contents, err = s.Read()
	require.ErrorContains(t, err, "fence.json is damaged")
	require.EqualValues(t, 1, contents.Peers.ClusterID, "the rest is still read")
	require.Equal(t, []string{dir.Fence()}, s.Damaged())

	require.NoError(t, errors.Join(os.Remove(dir.Fence()), os.Remove(dir.Tokens())))
	_, err = s.Read()
	require.ErrorContains(t, err, "tokens.json is missing")
}
