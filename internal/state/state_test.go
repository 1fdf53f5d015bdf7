package state

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/internal/epoch"
	"quorate.dev/quorate/pkg/config"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/serverapi"
)

func TestAFailedWriteOfThePeersIsRepeated(t *testing.T) {
	dir := datadir.Dir(t.TempDir())
	files, _, _, err := OpenPeerFiles(dir)
	require.NoError(t, err)
	peers := serverapi.Standing{ClusterID: 7}
	require.NoError(t, os.MkdirAll(dir.Peers(), 0o700))
	require.Error(t, files.Save(peers, epoch.Record{}))

	require.NoError(t, os.Remove(dir.Peers()))
	require.NoError(t, files.Save(peers, epoch.Record{}))
	stored, err := Peers(dir)
	require.NoError(t, err)
	require.Equal(t, peers, stored)
}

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
	var id Identity
	require.Equal(t, given, id.Stores(given))

	id.Settings.CopyOf = "source"
	subfolder := "copy-" + Fingerprint(nil)
	require.Equal(t, "production/"+subfolder, id.Stores(given).S3.Folder)
	require.Equal(t, given.Dir, id.Stores(given).Dir, "a folder of its own")
	require.NoError(t, os.MkdirAll(filepath.Join(given.Dir, "timelines", "source-0-1"), 0o700))
	require.Equal(t, filepath.Join(given.Dir, subfolder), id.Stores(given).Dir)
}
