package recovery

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/pki"
)

func newSealed(t *testing.T) cluster.Sealed {
	authorities, err := pki.NewAuthorities(time.Now())
	require.NoError(t, err)
	tokens := model.Tokens{Passwords: map[model.Access]string{model.ServerToken: "then", model.AgentToken: "agent"}}
	return cluster.Sealed{Secrets: model.Secrets{Authorities: *authorities, Tokens: tokens}}
}

func TestThePeerKeyOpensWhatAForgottenTokenSealed(t *testing.T) {
	sealed := newSealed(t)
	bootstrap, err := sealed.Seal()
	require.NoError(t, err)
	contents := cluster.Contents{Bootstrap: bootstrap}

	_, err = keys{passwords: []string{"now"}}.open(records{Contents: contents})
	require.ErrorIs(t, err, cluster.ErrWrongToken)
	opened, err := keys{sealKeys: []string{string(sealed.Secrets.CAs[datadir.EtcdPeerCA].Key)}}.open(records{Contents: contents})
	require.NoError(t, err)
	require.Equal(t, sealed.Secrets, opened.Secrets)
}

func TestACopySharesOnlyTheKeyThatEncryptsItsSecrets(t *testing.T) {
	source := newSealed(t)
	own, err := copyOf(source, time.Now())
	require.NoError(t, err)
	require.Equal(t, source.Secrets.EncryptionKey, own.Secrets.EncryptionKey)
	for _, name := range datadir.CANames {
		require.NotEqual(t, source.Secrets.CAs[name].Key, own.Secrets.CAs[name].Key, name)
	}
	for access, password := range source.Secrets.Tokens.Passwords {
		require.False(t, own.Secrets.Tokens.Is(access, password), access)
	}
	require.NotEmpty(t, own.Settings.CopyOf)
}
