// Package pkitest makes CAs for tests as a company would: below an intermediate and a root whose keys are not handed out.
package pkitest

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/pki"
)

// A CA has a certificate, followed by those above it, and a key.
type CA struct {
	pki.Pair
	cert *x509.Certificate
	key  crypto.Signer
}

// New returns a CA that parent has signed, or a root if that is nil. edits change its certificate first.
func New(t testing.TB, name string, parent *CA, edits ...func(*x509.Certificate)) *CA {
	t.Helper()
	keyPEM, key, err := pki.NewKey()
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(5, 0, 0),
		KeyUsage: x509.KeyUsageCertSign, IsCA: true, BasicConstraintsValid: true,
	}
	for _, edit := range edits {
		edit(template)
	}
	if parent == nil {
		parent = &CA{cert: template, key: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent.cert, key.Public(), parent.key)
	require.NoError(t, err)
	cert, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	return &CA{pki.Pair{Cert: slices.Concat(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), parent.Cert), Key: keyPEM}, cert, key}
}

// Place writes the CA into a folder, under K3s's name for it.
func (ca *CA) Place(t testing.TB, folder string, name datadir.CAName) {
	t.Helper()
	base := filepath.Join(folder, string(name))
	require.NoError(t, ca.Write(datadir.KeyPair{Cert: base + ".crt", Key: base + ".key"}))
}

// PlaceAll writes all five CAs into a folder, and returns the root that they share.
func PlaceAll(t testing.TB, folder, company string) *CA {
	t.Helper()
	root := New(t, company+" root", nil)
	intermediate := New(t, company+" intermediate", root)
	for _, name := range datadir.CANames {
		New(t, company+" "+string(name), intermediate).Place(t, folder, name)
	}
	return root
}
