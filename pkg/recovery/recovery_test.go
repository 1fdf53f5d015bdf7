package recovery

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/offline"
)

// TestMain keeps a refusal that fails to come from running all tests again, in the child that checks a member's data.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == etcd.CheckCommand {
		os.Exit(1)
	}
	m.Run()
}

// A site is a data dir with real files, in which no server runs, and a snapshot of its cluster.
type site struct {
	*testing.T
	dir      datadir.Dir
	sealed   cluster.Sealed
	snapshot string
	// port is one at which no server of the cluster answers.
	port uint16
}

func newSite(t *testing.T) *site {
	nobody := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(nobody.Close)
	s := &site{T: t, dir: datadir.Dir(filepath.Join(t.TempDir(), "data")), sealed: newSealed(t)}
	s.port, s.snapshot = nobody.Listener.Addr().(*net.TCPAddr).AddrPort().Port(), filepath.Join(t.TempDir(), "snapshot")
	s.sealed.Settings = identity.NewSettings(s.config())

	empty := filepath.Join(t.TempDir(), "empty")
	require.NoError(t, offline.Create(empty, 10))
	db, err := offline.Open(empty)
	require.NoError(t, err)
	defer db.Close()
	bootstrap, err := s.sealed.Seal()
	require.NoError(t, err)
	require.NoError(t, cmp.Or(cluster.BootstrapRecord.Create(db, bootstrap), db.Add("key", []byte("saved"), 0), db.WriteTo(s.snapshot)))
	data, err := os.ReadFile(s.snapshot)
	require.NoError(t, err)
	sum := sha256.Sum256(data)
	require.NoError(t, os.WriteFile(s.snapshot, append(data, sum[:]...), 0o600))
	return s
}

func (s *site) config(flags ...string) *config.Server {
	host := config.ThisHost()
	host.ConfigFile, host.Getenv = filepath.Join(s.TempDir(), "none"), func(string) string { return "" }
	cfg, err := config.LoadServer(append([]string{"--data-dir", string(s.dir), "--node-name", "a", "--node-ip", "127.0.0.1"}, flags...), host)
	require.NoError(s, err)
	cfg.ServerPort = s.port
	return cfg
}

func (s *site) reset(flags ...string) error {
	out, err := os.Create(filepath.Join(s.TempDir(), "out"))
	require.NoError(s, err)
	defer out.Close()
	return Reset(s.Context(), s.config(append(flags, "--cluster-reset")...), out, out)
}

func (s *site) restore(flags ...string) error {
	return s.reset(append(flags, "--cluster-reset-restore-path", s.snapshot)...)
}

// restored leaves the data dir as a restore does.
func (s *site) restored() { require.NoError(s, s.restore("--token", "then")) }

// served leaves it as a start and a stop after that do.
func (s *site) served() {
	s.restored()
	require.NoError(s, state.Open(s.dir).Started(s.sealed.Settings))
}

func (s *site) fenced() {
	s.served()
	require.NoError(s, state.Open(s.dir).SetFence(model.Migration{Export: model.Export{ID: "x", Fenced: true}}))
}

// contents returns the digest of each file in the data dir.
func (s *site) contents() map[string][sha256.Size]byte {
	all := map[string][sha256.Size]byte{}
	err := filepath.WalkDir(string(s.dir), func(path string, e fs.DirEntry, err error) error {
		if err != nil || e.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		all[path] = sha256.Sum256(data)
		return err
	})
	require.True(s, err == nil || errors.Is(err, fs.ErrNotExist), err)
	return all
}

// requireSound returns the data dir's identity, once it has found that and the snapshot's key.
func (s *site) requireSound() identity.Stored {
	own, err := identity.Read(s.dir)
	require.NoError(s, err)
	require.NoError(s, s.dir.CheckFormat())
	require.Empty(s, damaged(s.dir))
	db, err := offline.Open(filepath.Join(s.dir.Etcd(), "member", "snap", "db"))
	require.NoError(s, err)
	defer db.Close()
	value, err := db.Get("key")
	require.NoError(s, err)
	require.Equal(s, "saved", string(value))
	return own
}

func garble(path string) error { return os.WriteFile(path, []byte("\x00garbage"), 0o600) }

func TestARestoreMendsADamagedDataDir(t *testing.T) {
	t.Parallel()
	toFile := func(path string) error { return errors.Join(os.RemoveAll(path), garble(path)) }
	toFolder := func(path string) error { return errors.Join(os.RemoveAll(path), os.Mkdir(path, 0o700)) }
	for name, tc := range map[string]struct {
		damage func(path string) error
		files  []string
	}{
		"no marker":          {os.Remove, []string{"quorate.json"}},
		"no keys":            {os.RemoveAll, []string{"server/tls"}},
		"no state":           {os.Remove, []string{"server/state.json", "server/cred/tokens.json"}},
		"a garbled key":      {garble, []string{"server/tls/etcd/peer-ca.key", "server/token"}},
		"garbled state":      {garble, []string{"quorate.json", "server/state.json", "server/cred/tokens.json"}},
		"garbled memory":     {garble, []string{"server/peers.json", "server/epochs.json", "server/fence.json", "server/versions.json"}},
		"files for folders":  {toFile, []string{"server/db/etcd", "server/cred", "server/releases"}},
		"folders for files":  {toFolder, []string{"server/peers.json", "server/token", "server/tls/client-admin.crt"}},
		"a garbled database": {garble, []string{"server/db/etcd/member/snap/db", "server/db/etcd/name"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			s.served()
			for _, file := range tc.files {
				require.NoError(t, tc.damage(s.dir.Path(file)))
			}
			require.NoError(t, s.restore(), "what is left opens the backup without a token")
			own := s.requireSound()
			require.Equal(t, s.sealed.Secrets.CAs, own.Secrets.CAs)
			require.Equal(t, s.sealed.Secrets.Tokens.Passwords, own.Secrets.Tokens.Passwords)
		})
	}
}

func TestACopyOfAFencedClusterHasItsDataAndNotItsKeys(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.fenced()
	require.NoError(t, s.restore("--cluster-reset-copy"))
	own := s.requireSound()
	require.Equal(t, identity.Fingerprint(s.sealed.Secrets.Authorities), own.Settings.CopyOf)
	require.NotEqual(t, own.Settings.CopyOf, identity.Fingerprint(own.Secrets.Authorities))
	require.False(t, own.Secrets.Tokens.Is(model.ServerToken, "then"))
}

func TestARefusalChangesNothing(t *testing.T) {
	t.Parallel()
	type command func(*site) error
	reset := func(flags ...string) command { return func(s *site) error { return s.reset(flags...) } }
	restore := func(flags ...string) command { return func(s *site) error { return s.restore(flags...) } }
	importing := func(file string, flags ...string) command {
		return func(s *site) error { return Import(s.Context(), s.config(flags...), s.snapshot+file, io.Discard) }
	}
	newHost, served := func(*site) {}, (*site).served
	servedAnd := func(change func(datadir.Dir) error) func(*site) {
		return func(s *site) {
			s.served()
			require.NoError(s, change(s.dir))
		}
	}
	for name, tc := range map[string]struct {
		prepare func(*site)
		run     command
		want    string
	}{
		"reset of nothing":           {newHost, reset(), "holds no cluster to reset"},
		"reset twice":                {(*site).restored, reset(), "not started since"},
		"reset when fenced":          {(*site).fenced, reset(), "quorate migrate abort"},
		"reset as another Node":      {served, reset("--node-name", "b"), "start with --node-name a"},
		"reset with another range":   {served, reset("--cluster-cidr", "10.77.0.0/16"), "--cluster-cidr=10.42.0.0/16"},
		"reset without a member":     {servedAnd(func(d datadir.Dir) error { return os.RemoveAll(d.Etcd()) }), reset(), "no etcd member to reset from"},
		"reset of a removed member":  {servedAnd(func(d datadir.Dir) error { return etcd.Folder{Dir: d}.MarkRemoved() }), reset(), etcd.ErrWasRemoved.Error()},
		"reset with damaged tokens":  {servedAnd(func(d datadir.Dir) error { return garble(d.Tokens()) }), reset(), "cannot read the cluster's tokens"},
		"reset without keys":         {servedAnd(func(d datadir.Dir) error { return os.RemoveAll(d.Path("server", "tls")) }), reset(), "cannot read the cluster's keys"},
		"restore without a token":    {newHost, restore(), "needs the cluster's token"},
		"restore with a wrong token": {newHost, restore("--token", "wrong"), "the token does not open this backup"},
		"restore with another range": {newHost, restore("--token", "then", "--service-cidr", "10.78.0.0/16"), "--service-cidr=10.43.0.0/16"},
		"restore twice":              {(*site).restored, restore(), "restored with these flags and not started since"},
		"restore when fenced":        {(*site).fenced, restore(), "quorate migrate abort"},
		"restore as another Node":    {served, restore("--node-name", "b"), "start with --node-name a"},
		"copy of nothing":            {newHost, reset("--cluster-reset-copy"), "holds no cluster to reset"},
		"copy with a wrong token":    {newHost, restore("--cluster-reset-copy", "--token", "wrong"), "the token does not open this backup"},
		"import without a token":     {newHost, importing(""), "--token"},
		"import of a missing file":   {newHost, importing(".missing", "--token", "then"), "check --from"},
		"import of a snapshot":       {newHost, importing("", "--token", "then"), "bundle"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			tc.prepare(s)
			before := s.contents()
			require.ErrorContains(t, tc.run(s), tc.want)
			require.Equal(t, before, s.contents())
		})
	}
}
