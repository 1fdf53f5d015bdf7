package e2e

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

// A test cannot set the host's clock back, so it moves the CA forward.
func TestAClockThatIsBehindIsNamed(t *testing.T) {
	t.Parallel()
	a := harness.Start(t, harness.EtcdOnly).Servers[0]
	a.Stop(t)
	pair, err := tls.LoadX509KeyPair(a.Path(harness.FileEtcdCA), a.Path("server/tls/etcd/server-ca.key"))
	require.NoError(t, err)
	ca := pair.Leaf
	ca.NotBefore = time.Now().Add(24 * time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, ca, ca, ca.PublicKey, pair.PrivateKey)
	require.NoError(t, err)
	harness.WriteFile(t, a.Path(harness.FileEtcdCA), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))

	result, err := a.Try(t.Context(), status...)
	require.NoError(t, err)
	require.Contains(t, result.Stderr, "this host's clock reads")
	require.NotContains(t, result.Stdout, "quorum")
	harness.RequireRefused(t, a, "this host's clock reads .* is valid only from")
}
