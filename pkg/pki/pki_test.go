package pki

import (
	"crypto/x509"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/datadir"
)

func TestEnsureIssuesOnlyWhatIsWrongOrDue(t *testing.T) {
	now, dir := time.Now(), datadir.Dir(t.TempDir())
	made, err := NewAuthorities(now)
	require.NoError(t, err)
	require.NoError(t, made.Save(dir))
	authorities, err := LoadAuthorities(dir)
	require.NoError(t, err)
	require.Equal(t, made, authorities)

	issuer, at := Issuer{Authorities: authorities, Lifetime: 90 * time.Hour}, dir.Leaf(datadir.EtcdPeer)
	leaf := Leaf{CA: datadir.EtcdPeerCA, User: "peer", Hosts: []string{"host", "10.0.0.1", "host"}}
	ensure := func(now time.Time) bool {
		issued, err := issuer.Ensure(leaf, at, now)
		require.NoError(t, err)
		return issued
	}
	require.True(t, ensure(now))
	first, err := ReadPair(at)
	require.NoError(t, err)
	require.False(t, ensure(now.Add(59*time.Hour)))
	require.True(t, ensure(now.Add(61*time.Hour)), "a third of its life is left")
	require.True(t, ensure(now), "the clock was set back")
	leaf.Hosts = []string{"fd00::1"}
	require.True(t, ensure(now), "the address changed")

	last, err := ReadPair(at)
	require.NoError(t, err)
	require.Equal(t, first.Key, last.Key, "the key stays")
	cert, _, err := last.parse()
	require.NoError(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authorities.CAs[datadir.EtcdPeerCA].Cert)
	_, err = cert.Verify(x509.VerifyOptions{Roots: roots, DNSName: "fd00::1"})
	require.NoError(t, err)

	require.NoError(t, datadir.WriteFile(at.Key, []byte("junk"), 0o600))
	require.True(t, ensure(now), "the key is damaged")
}
