package keyring

import (
	"crypto/x509"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	certutil "k8s.io/client-go/util/cert"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/pki"
)

func newKeys(t *testing.T) pki.Authorities {
	a, err := pki.NewAuthorities(time.Now())
	require.NoError(t, err)
	return *a
}

// accepts reports whether a host that trusts these CAs accepts a certificate, with its chain, from one of from's.
func accepts(t *testing.T, trusted []byte, from pki.Authorities, name datadir.CAName) bool {
	_, key, err := pki.NewKey()
	require.NoError(t, err)
	signed, err := pki.Issuer{Authorities: &from, Lifetime: time.Hour}.Sign(pki.Leaf{CA: name, User: "x"}, key.Public(), time.Now())
	require.NoError(t, err)
	certs, err := certutil.ParseCertsPEM(signed)
	require.NoError(t, err)
	o := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	o.Roots.AppendCertsFromPEM(trusted)
	o.Intermediates.AppendCertsFromPEM(signed)
	_, err = certs[0].Verify(o)
	return err == nil
}

func TestServersOneStepApartWorkTogether(t *testing.T) {
	random, now, a := rand.New(rand.NewPCG(17, 1)), time.Now(), newKeys(t)
	first, phases := a, map[string]bool{}
	for range 120 {
		next, before := a, Digest(a)
		var err error
		switch roll := random.IntN(8); {
		case roll == 0:
			next, _ = Abort(a, now)
		case a.Ring.CAPhase == pki.Issued:
			next, err = Finish(a, now)
		case a.Ring.CAPhase == "" && roll < 3:
			fresh := newKeys(t)
			next = BeginCAs(a, fresh.Signers(), "seal", nil, now)
		case a.Ring.Resting():
			next = BeginKey(a, now)
		default:
			next, err = AdvanceCAs(AdvanceKey(a, now), now)
		}
		require.NoError(t, err)
		require.Equal(t, before, Digest(a), "a step changed its argument")
		require.True(t, Digest(next) == before || next.Ring.Serial > a.Ring.Serial)
		for _, pair := range [][2]pki.Authorities{{a, next}, {next, a}} {
			for _, name := range datadir.CANames {
				require.True(t, accepts(t, pair[0].Trusted(name), pair[1], name), "%s between %q and %q", name, a.Ring.CAPhase, next.Ring.CAPhase)
			}
			require.Empty(t, Except(pair[1].SecretsKeys()[:1], pair[0].SecretsKeys()), "between %q and %q", a.Ring.KeyPhase, next.Ring.KeyPhase)
		}
		require.Empty(t, Except(a.AllSecretsKeys(), next.AllSecretsKeys()), "a backup's key was forgotten")
		require.Subset(t, next.SealKeys(), a.SealKeys())
		require.Equal(t, first.CAHashes()[0], next.CAHashes()[0])
		a, phases[string(next.Ring.CAPhase)], phases[string(next.Ring.KeyPhase)] = next, true, true
	}
	require.Len(t, phases, 10, "the seed must reach every phase")
}

func TestOldClientsWorkUntilTheFinish(t *testing.T) {
	old, fresh, now := newKeys(t), newKeys(t), time.Now()
	a := BeginCAs(old, fresh.Signers(), "seal", nil, now)
	_, err := Finish(a, now)
	require.ErrorContains(t, err, "not every host")
	for range 2 {
		a, err = AdvanceCAs(a, now)
		require.NoError(t, err)
	}
	require.Equal(t, fresh.CAs, a.CAs)
	done, err := Finish(a, now)
	require.NoError(t, err)
	for _, name := range datadir.CANames {
		require.True(t, accepts(t, old.Trusted(name), a, name) && accepts(t, a.Trusted(name), old, name), name)
		require.False(t, accepts(t, done.Trusted(name), old, name), name)
	}
	_, err = Abort(done, now)
	require.ErrorContains(t, err, "too late")
}

func TestKeysSurviveTheDataDir(t *testing.T) {
	dir, old, fresh := datadir.Dir(t.TempDir()), newKeys(t), newKeys(t)
	for _, a := range []pki.Authorities{old, BeginKey(BeginCAs(old, fresh.Signers(), "seal", []byte("envelope"), time.Now()), time.Now()), old} {
		require.NoError(t, a.Save(dir))
		loaded, err := pki.LoadAuthorities(dir)
		require.NoError(t, err)
		require.Equal(t, a, *loaded)
		require.Equal(t, a.Ring.Serial != 0, datadir.Exists(dir.Keyring()))
	}
}

func TestOnlyItsRecipientsOpenAnEnvelope(t *testing.T) {
	dir, other := datadir.Dir(t.TempDir()), datadir.Dir(t.TempDir())
	recipient, err := NewRecipient(dir)
	require.NoError(t, err)
	for _, d := range []datadir.Dir{dir, other} { // the first is a second command that has lost the race
		_, err := NewRecipient(d)
		require.NoError(t, err)
	}
	envelope, err := SealEnvelope("seal", []string{recipient})
	require.NoError(t, err)
	key, _ := OpenEnvelope(dir, envelope)
	require.Equal(t, "seal", key)
	_, opened := OpenEnvelope(other, envelope)
	require.False(t, opened)
}
