package identity

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/etcd/etcdtest"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/pki/keyring"
	"quorate.dev/quorate/pkg/pki/pkitest"
	"quorate.dev/quorate/pkg/pki/token"
)

func TestNewCAsReachOnlyTheServersThatWereAsked(t *testing.T) {
	ctx, kv, id, next := t.Context(), etcdtest.Start(t), newIdentity(t), newIdentity(t)
	start := func() *SecretsSync {
		return NewSecretsSync(id, datadir.Dir(t.TempDir()), kv, func() bool { return true })
	}
	a, b, holderOfOldKeys := start(), start(), start()
	recipient, err := keyring.NewRecipient(b.dir)
	require.NoError(t, err)
	envelope, err := keyring.SealEnvelope("seal", []string{recipient})
	require.NoError(t, err)
	require.NoError(t, a.Change(ctx, func(s model.Secrets) (model.Secrets, error) {
		return model.Secrets{Authorities: keyring.BeginCAs(s.Authorities, next.Secrets.Signers(), "seal", envelope, time.Now()), Tokens: AllRotated(s.Tokens)}, nil
	}))

	require.NoError(t, b.Sync(ctx))
	stored, err := pki.LoadAuthorities(b.dir)
	require.NoError(t, err)
	require.Equal(t, next.Secrets.Signers(), stored.Ring.Spare)
	running, pending := b.Digests()
	require.Equal(t, []string{keyring.Digest(id.Secrets.Authorities), keyring.Digest(*stored)}, []string{running, pending})

	require.ErrorIs(t, holderOfOldKeys.Sync(ctx), ErrLeftOut)
	require.True(t, holderOfOldKeys.LeftOut())
	record, err := cluster.BootstrapRecord.Get(ctx, kv)
	require.NoError(t, err)
	_, err = cluster.Contents{Bootstrap: record.Value}.Open(token.Token{Password: id.Secrets.Tokens.Passwords[model.ServerToken]})
	require.ErrorIs(t, err, cluster.ErrWrongToken)
	require.ErrorContains(t, b.Rotate(ctx, model.Password{Access: model.ServerToken, Text: "chosen"}), "being rotated")

	// A restore with the old token undoes it all.
	rotated := b.Secrets()
	old, err := cluster.Sealed{Secrets: id.Secrets}.Seal()
	require.NoError(t, err)
	require.NoError(t, cluster.BootstrapRecord.Put(ctx, kv, old))
	require.NoError(t, b.Sync(ctx))
	require.Equal(t, id.Secrets, b.Secrets())
	kept, err := os.ReadFile(fmt.Sprint(b.dir.Token(), "-abandoned-", rotated.Ring.Serial))
	require.NoError(t, err)
	require.Equal(t, rotated.Tokens.Passwords[model.ServerToken]+"\n", string(kept))
}

// The restored cluster knows only the first key, and a server that comes back has written under the second.
func TestARestoreLosesNoKeyForSecrets(t *testing.T) {
	restored := newIdentity(t).Secrets
	own := restored
	for own.Authorities = keyring.BeginKey(own.Authorities, time.Now()); !own.Ring.Resting(); {
		own.Authorities = keyring.AdvanceKey(own.Authorities, time.Now())
	}
	merged := Follow(restored, own, time.Now())
	require.Equal(t, append(restored.SecretsKeys(), own.SecretsKeys()...), merged.SecretsKeys())
	require.Equal(t, pki.Reencrypting, merged.Ring.KeyPhase)
	require.Equal(t, own, Follow(own, restored, time.Now()), "a server that has only missed the rotation")
}

func TestAnInterruptedFirstStartTellsItsOwnCAsFromTheOperators(t *testing.T) {
	dir := datadir.Dir(t.TempDir())
	pkitest.New(t, "own", pkitest.New(t, "root", nil)).Place(t, dir.TLS(), datadir.ClientCA)
	own, err := placed(dir)
	require.NoError(t, err)
	require.Len(t, own.CAs, 1)
	require.ErrorContains(t, checkPlaced(dir, own, newIdentity(t).Secrets.Authorities), "is not the cluster's CA")

	require.NoError(t, datadir.WriteJSON(placedFile(dir), own))
	keys, err := keyring.Complete(own, pki.Signers{}, time.Now())
	require.NoError(t, err)
	require.NoError(t, keys.Save(dir))
	again, err := placed(dir)
	require.NoError(t, err)
	require.Equal(t, own, again)
}
