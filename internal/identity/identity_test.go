package identity

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/internal/etcdtest"
	"quorate.dev/quorate/internal/state"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/config"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/token"
)

func TestMergeTokens(t *testing.T) {
	first := serverapi.Tokens{Generation: "1", Passwords: map[serverapi.Access]string{serverapi.ServerToken: "s1", serverapi.AgentToken: "a1"}}
	rotate := func(t serverapi.Tokens, access serverapi.Access, text string) serverapi.Tokens {
		return t.Rotated(serverapi.Password{Access: access, Text: text})
	}
	second := rotate(first, serverapi.ServerToken, "s2")
	require.Equal(t, second, MergeTokens(first, second), "a restore undid a rotation")
	require.Equal(t, second, MergeTokens(second, first), "a server missed one")
	require.Equal(t, first, MergeTokens(first, serverapi.Tokens{}))

	both := MergeTokens(rotate(first, serverapi.AgentToken, "a2"), second)
	require.Equal(t, map[serverapi.Access]string{serverapi.ServerToken: "s2", serverapi.AgentToken: "a2"}, both.Passwords)
	require.Equal(t, both, MergeTokens(both, second), "merging again changes nothing")

	rivals := MergeTokens(rotate(first, serverapi.ServerToken, "s3"), second)
	require.True(t, rivals.Is(serverapi.ServerToken, "s3") && rivals.Was("s1") && rivals.Was("s2"))
}

func TestCheckClock(t *testing.T) {
	now := time.Now()
	authorities, err := pki.NewAuthorities(now)
	require.NoError(t, err)
	require.NoError(t, CheckClock(*authorities, now))
	require.ErrorContains(t, CheckClock(*authorities, now.AddDate(0, 0, -1)), "this host's clock reads")
	require.ErrorContains(t, CheckClock(*authorities, now.AddDate(11, 0, 0)), "this host's clock reads")
}

func TestACopyKeepsOutOfItsSourcesStores(t *testing.T) {
	given := config.Backup{Dir: t.TempDir(), S3: config.S3{Folder: "production"}}
	var id Stored
	require.Equal(t, given, id.Stores(given))

	id.Settings.CopyOf = "source"
	subfolder := "copy-" + Fingerprint(pki.Authorities{})
	require.Equal(t, "production/"+subfolder, id.Stores(given).S3.Folder)
	require.Equal(t, given.Dir, id.Stores(given).Dir, "a folder of its own")
	require.NoError(t, os.MkdirAll(filepath.Join(given.Dir, "timelines", "source-0-1"), 0o700))
	require.Equal(t, filepath.Join(given.Dir, subfolder), id.Stores(given).Dir)
}

func newIdentity(t *testing.T) (id Stored) {
	var err error
	id.Secrets, err = newSecrets(&config.Server{Node: config.Node{Token: "first"}}, pki.Signers{})
	require.NoError(t, err)
	return id
}

func TestATokenInTheFlags(t *testing.T) {
	id := newIdentity(t)
	id.Secrets.Tokens = id.Secrets.Tokens.Rotated(serverapi.Password{Access: serverapi.ServerToken, Text: "second"})
	for _, tc := range []struct {
		given           string
		known, answered bool
		refusal         string
	}{
		{given: "", answered: true},
		{given: "second", answered: true},
		{given: "first", answered: true},
		{given: "third", known: true, answered: true},
		{given: "third"},
		{given: "third", answered: true, refusal: "not this cluster's token"},
		{given: token.Format([]byte("another CA"), token.Server, "second"), refusal: "CA hash"},
	} {
		err := id.checkGiven("--token", serverapi.ServerToken, tc.given, func(serverapi.Password) (bool, bool) { return tc.known, tc.answered })
		if tc.refusal == "" {
			require.NoError(t, err, "%+v", tc)
		} else {
			require.ErrorContains(t, err, tc.refusal)
		}
	}
}

func TestANewClusterRefusesTokensThatMakeNoSense(t *testing.T) {
	_, err := newSecrets(&config.Server{Node: config.Node{Token: "same"}, AgentToken: "same"}, pki.Signers{})
	require.ErrorContains(t, err, "every agent could become a server")
	_, err = newSecrets(&config.Server{Node: config.Node{Token: token.Format([]byte("a CA"), token.Server, "x")}}, pki.Signers{})
	require.ErrorContains(t, err, "would found another")
}

func TestRotationsReachEveryServerAndSurviveARestore(t *testing.T) {
	ctx, kv, id := t.Context(), etcdtest.Start(t), newIdentity(t)
	dirs := []datadir.Dir{datadir.Dir(t.TempDir()), datadir.Dir(t.TempDir())}
	start := func(dir datadir.Dir) *Keeper { return NewKeeper(id, dir, kv, func() bool { return true }) }
	a, b := start(dirs[0]), start(dirs[1])
	require.NoError(t, a.Sync(ctx))
	backup, err := cluster.BootstrapRecord.Get(ctx, kv)
	require.NoError(t, err)
	second := serverapi.Password{Access: serverapi.ServerToken, Text: "second"}
	require.NoError(t, a.Rotate(ctx, second))
	require.NoError(t, a.Rotate(ctx, second), "a rerun")
	require.ErrorContains(t, a.Rotate(ctx, serverapi.Password{Access: serverapi.AgentToken, Text: "first"}), "is or was")

	require.NoError(t, os.MkdirAll(dirs[1].Tokens(), 0o700))
	require.Error(t, b.Sync(ctx))
	require.NoError(t, os.Remove(dirs[1].Tokens()))
	require.ErrorContains(t, b.Verify(ctx, serverapi.ServerToken, "first"), "token is wrong")
	written, err := state.Open(dirs[1]).Tokens()
	require.NoError(t, err)
	require.True(t, written.Is(serverapi.ServerToken, "second"), "the failed write was not repeated")

	require.NoError(t, cluster.BootstrapRecord.Put(ctx, kv, backup.Value))
	require.NoError(t, b.Sync(ctx))
	restored := start(datadir.Dir(t.TempDir()))
	require.ErrorContains(t, restored.Verify(ctx, serverapi.ServerToken, "first"), "token is wrong")
	require.NoError(t, restored.Verify(ctx, serverapi.AgentToken, "second"), "the server token admits agents too")
	require.ErrorContains(t, restored.Verify(ctx, serverapi.ServerToken, written.Passwords[serverapi.AgentToken]), "admits no server")
}
