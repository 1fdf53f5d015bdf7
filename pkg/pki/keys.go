package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"

	"k8s.io/client-go/util/keyutil"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/limited"
)

// NewKey returns a private key, in PEM and parsed.
func NewKey() ([]byte, crypto.Signer, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	return keyPEM, key, err
}

// newRSAKey is for service account tokens: many OIDC consumers verify only RS256.
func newRSAKey() ([]byte, error) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return nil, err
	}
	return keyutil.MarshalPrivateKeyToPEM(key)
}

func parseKey(keyPEM []byte) (crypto.Signer, error) {
	key, err := keyutil.ParsePrivateKeyPEM(keyPEM)
	if err != nil {
		return nil, err
	}
	signer, ok := key.(crypto.Signer)
	if !ok {
		return nil, errors.New("the key cannot sign")
	}
	return signer, nil
}

// EnsureKey returns the private key at path, which it makes if there is no usable one.
func EnsureKey(path string) (crypto.Signer, error) {
	keyPEM, err := readFile(path)
	if limited.Exhausted(err) {
		return nil, err
	}
	if key, err := parseKey(keyPEM); err == nil {
		return key, nil
	}
	keyPEM, key, err := NewKey()
	if err != nil {
		return nil, err
	}
	return key, datadir.WriteFile(path, keyPEM, 0o600)
}

func sign(template, parent *x509.Certificate, pub crypto.PublicKey, key crypto.Signer) ([]byte, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, parent, pub, key)
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), nil
}
