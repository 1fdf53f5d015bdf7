package identity

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/etcd/etcdtest"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/pki/token"
)

func TestMergeTokens(t *testing.T) {
	first := model.Tokens{Generation: "1", Passwords: map[model.Access]string{model.ServerToken: "s1", model.AgentToken: "a1"}}
	rotate := func(t model.Tokens, access model.Access, text string) model.Tokens {
		return t.Rotated(model.Password{Access: access, Text: text})
	}
	second := rotate(first, model.ServerToken, "s2")
	require.Equal(t, second, MergeTokens(first, second), "a restore undid a rotation")
	require.Equal(t, second, MergeTokens(second, first), "a server missed one")
	require.Equal(t, first, MergeTokens(first, model.Tokens{}))

	both := MergeTokens(rotate(first, model.AgentToken, "a2"), second)
	require.Equal(t, map[model.Access]string{model.ServerToken: "s2", model.AgentToken: "a2"}, both.Passwords)
	require.Equal(t, both, MergeTokens(both, second), "merging again changes nothing")

	rivals := MergeTokens(rotate(first, model.ServerToken, "s3"), second)
	require.True(t, rivals.Is(model.ServerToken, "s3") && rivals.Was("s1") && rivals.Was("s2"))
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
	id.Secrets.Tokens = id.Secrets.Tokens.Rotated(model.Password{Access: model.ServerToken, Text: "second"})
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
		err := id.checkGiven("--token", model.ServerToken, tc.given, func(model.Password) (bool, bool) { return tc.known, tc.answered })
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
	start := func(dir datadir.Dir) *SecretsSync { return NewSecretsSync(id, dir, kv, func() bool { return true }) }
	a, b := start(dirs[0]), start(dirs[1])
	require.NoError(t, a.Sync(ctx))
	backup, err := cluster.BootstrapRecord.Get(ctx, kv)
	require.NoError(t, err)
	second := model.Password{Access: model.ServerToken, Text: "second"}
	require.NoError(t, a.Rotate(ctx, second))
	require.NoError(t, a.Rotate(ctx, second), "a rerun")
	require.ErrorContains(t, a.Rotate(ctx, model.Password{Access: model.AgentToken, Text: "first"}), "is or was")

	require.NoError(t, os.MkdirAll(dirs[1].Tokens(), 0o700))
	require.Error(t, b.Sync(ctx))
	require.NoError(t, os.Remove(dirs[1].Tokens()))
	require.ErrorContains(t, b.Verify(ctx, model.ServerToken, "first"), "token is wrong")
	written, err := state.Open(dirs[1]).Tokens()
	require.NoError(t, err)
	require.True(t, written.Is(model.ServerToken, "second"), "the failed write was not repeated")

	require.NoError(t, cluster.BootstrapRecord.Put(ctx, kv, backup.Value))
	require.NoError(t, b.Sync(ctx))
	restored := start(datadir.Dir(t.TempDir()))
	require.ErrorContains(t, restored.Verify(ctx, model.ServerToken, "first"), "token is wrong")
	require.NoError(t, restored.Verify(ctx, model.AgentToken, "second"), "the server token admits agents too")
	require.ErrorContains(t, restored.Verify(ctx, model.ServerToken, written.Passwords[model.AgentToken]), "admits no server")
}
