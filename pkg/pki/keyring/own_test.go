package keyring

import (
	"bytes"
	"crypto/x509"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/pki/pkitest"
)

func load(folder string, replaced pki.Signers) (*pki.Authorities, error) {
	own, err := ReadOwn(folder)
	if err != nil {
		return nil, err
	}
	return Complete(own, replaced, time.Now())
}

func TestASharedRootLetsNoClientIntoEtcd(t *testing.T) {
	folder := t.TempDir()
	root := pkitest.PlaceAll(t, folder, "Example")
	a, err := load(folder, pki.Signers{})
	require.NoError(t, err)
	for _, from := range datadir.CANames {
		require.True(t, accepts(t, root.Cert, *a, from), "a client that knows only the root")
		for _, to := range datadir.CANames {
			require.Equal(t, from == to, accepts(t, a.Trusted(to), *a, from), "from %s to %s", from, to)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	root := pkitest.New(t, "root", nil)
	ca := pkitest.New(t, "server", root)
	for name, edit := range map[string]func([]byte) []byte{
		"with CRLF and a BOM": func(b []byte) []byte {
			return slices.Concat([]byte("\ufeff"), bytes.ReplaceAll(b, []byte("\n"), []byte("\r\n")))
		},
		"without a last newline": bytes.TrimSpace,
		"with openssl's text":    func(b []byte) []byte { return slices.Concat([]byte("Bag Attributes\nsubject=CN = x\n"), b) },
		"with the root first": func(b []byte) []byte {
			if rest, found := bytes.CutSuffix(b, root.Cert); found {
				return slices.Concat(root.Cert, rest)
			}
			return b
		},
	} {
		folder := t.TempDir()
		(&pkitest.CA{Pair: pki.Pair{Cert: edit(ca.Cert), Key: edit(ca.Key)}}).Place(t, folder, datadir.ServerCA)
		a, err := load(folder, pki.Signers{})
		require.NoError(t, err, name)
		require.Equal(t, ca.Pair, a.CAs[datadir.ServerCA], name)
	}
}

func TestUnfitCAsAreRefused(t *testing.T) {
	root, present := pkitest.New(t, "root", nil), pkitest.New(t, "present", nil)
	keys := newKeys(t)
	replaced := pki.Signers{CAs: map[datadir.CAName]pki.Pair{datadir.ClientCA: present.Pair}, ServiceAccountKey: keys.ServiceAccountKey}
	server := func(ca *pkitest.CA) func(string) {
		return func(folder string) { ca.Place(t, folder, datadir.ServerCA) }
	}
	edited := func(edit func(*x509.Certificate)) func(string) { return server(pkitest.New(t, "x", root, edit)) }
	file := func(name string, data []byte) func(string) {
		return func(folder string) { require.NoError(t, os.WriteFile(filepath.Join(folder, name), data, 0o600)) }
	}
	for refusal, place := range map[string]func(folder string){
		"one is missing":            file("client-ca.crt", root.Cert),
		"belongs to no certificate": server(&pkitest.CA{Pair: pki.Pair{Cert: root.Cert, Key: present.Key}}),
		"no certificate in PEM":     server(&pkitest.CA{Pair: pki.Pair{Key: root.Key}}),
		"no key in PEM":             server(&pkitest.CA{Pair: pki.Pair{Cert: root.Cert, Key: root.Cert}}),
		"no RSA or ECDSA key":       file("service.key", root.Cert),
		"that the cluster has now":  file("service.key", slices.Concat(root.Key, keys.ServiceAccountKey)),
		"may not sign":              edited(func(c *x509.Certificate) { c.IsCA = false }),
		"is valid only from":        edited(func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) }),
		"without name constraints":  edited(func(c *x509.Certificate) { c.PermittedDNSDomains = []string{"example.com"} }),
		"present CA client-ca":      server(pkitest.New(t, "x", present)),
		"could pass for those of etcd/peer-ca": func(folder string) {
			root.Place(t, folder, datadir.EtcdPeerCA)
			pkitest.New(t, "x", root).Place(t, folder, datadir.ClientCA)
		},
	} {
		folder := t.TempDir()
		place(folder)
		_, err := load(folder, replaced)
		require.ErrorContains(t, err, refusal)
	}
}
