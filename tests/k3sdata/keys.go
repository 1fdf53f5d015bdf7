// Package k3sdata makes a cluster in K3s's formats, with the real API server over real kine or etcd.
//
// K3s itself does not run. What only K3s would write is written here, from its documented formats, by code that shares none with quorate.
package k3sdata

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/scrypt"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"quorate.dev/quorate/tests/harness"
)

// seal returns the key and the value of a bootstrap record.
func seal(t testing.TB, passphrase, salt string, nonce, plain []byte) (key, value string) {
	secret, err := pbkdf2.Key(sha1.New, passphrase, []byte(salt), 4096, 32)
	require.NoError(t, err)
	block, err := aes.NewCipher(secret)
	require.NoError(t, err)
	gcm, err := cipher.NewGCM(block)
	require.NoError(t, err)
	return fmt.Sprintf("/bootstrap/%.6x", sha256.Sum256([]byte(passphrase))), salt + ":" + base64.StdEncoding.EncodeToString(gcm.Seal(nonce, nonce, plain, nil))
}

// requireVector holds seal to the example in K3s's own tests.
func requireVector(t testing.TB) {
	const text = "FXvWg+7GFBzv4XCKLGvZeGAS2bGC0MwIKs8ZuEGJTtDlB1WKLDFRjidxCoNQ"
	raw, err := base64.StdEncoding.DecodeString(text)
	require.NoError(t, err)
	key, value := seal(t, "test-passphrase", "663ef4545bce9fe4", raw[:12:12], []byte("bootstrap payload"))
	require.Equal(t, "/bootstrap/7574f01b9ebd 663ef4545bce9fe4:"+text, key+" "+value)
}

func random(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b)
	return b
}

func hashPassword(t testing.TB, password string) string {
	salt := random(8)
	hash, err := scrypt.Key([]byte(password), salt, 1<<15, 8, 1, 64)
	require.NoError(t, err)
	return fmt.Sprintf("$1:%x:15:8:1:%s", salt, base64.RawStdEncoding.EncodeToString(hash))
}

type signer struct {
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// issue writes a certificate and its key into server/tls. Without a CA, it makes one.
func (c *Cluster) issue(t testing.TB, file string, ca *signer, subject pkix.Name) *signer {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	s := &signer{key: key}
	if ca == nil {
		s.cert, err = certutil.NewSelfSignedCACert(certutil.Config{CommonName: subject.CommonName, NotBefore: time.Now().Add(-time.Hour)}, key)
	} else {
		s.cert = &x509.Certificate{
			Subject: subject, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0), KeyUsage: x509.KeyUsageDigitalSignature,
			ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}, IPAddresses: []net.IP{c.IP.AsSlice(), net.IPv4(127, 0, 0, 1)},
		}
		s.cert.Raw, err = x509.CreateCertificate(rand.Reader, s.cert, ca.cert, key.Public(), ca.key)
	}
	require.NoError(t, err)
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	require.NoError(t, err)
	harness.WriteFile(t, c.tls(file+".crt"), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.cert.Raw})))
	harness.WriteFile(t, c.tls(file+".key"), string(keyPEM))
	return s
}

func (c *Cluster) tls(file string) string { return filepath.Join(c.Dir, "server", "tls", file) }
