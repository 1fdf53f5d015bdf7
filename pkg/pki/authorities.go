// Package pki makes the cluster's certificate authorities and issues certificates from them.
//
// Every server holds all the CA keys and issues its own leaf certificates, so
// none depends on another to start or to renew.
package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/util/keyutil"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/limited"
)

const (
	caLifetime        = 10 * 365 * 24 * time.Hour
	encryptionKeySize = 32
)

// Pair is a certificate and its key, in PEM.
type Pair struct {
	Cert []byte `json:"cert"`
	Key  []byte `json:"key"`
}

// Authorities holds the keys that make a cluster what it is.
type Authorities struct {
	CAs               map[datadir.CAName]Pair `json:"cas"`
	ServiceAccountKey []byte                  `json:"serviceAccountKey"`
	// EncryptionKey is for Secrets. Every cluster has one, so that any server can start using it.
	EncryptionKey []byte `json:"encryptionKey"`
	Ring          Ring   `json:"ring,omitzero"`
}

// NewAuthorities makes the keys of a new cluster.
func NewAuthorities(now time.Time) (*Authorities, error) {
	a := &Authorities{CAs: map[datadir.CAName]Pair{}}
	for _, name := range datadir.CANames {
		keyPEM, key, err := NewKey()
		if err != nil {
			return nil, err
		}
		template := &x509.Certificate{
			Subject:   pkix.Name{CommonName: fmt.Sprintf("quorate-%s@%d", strings.ReplaceAll(string(name), "/", "-"), now.Unix())},
			NotBefore: now.Add(-clockSkew), NotAfter: now.Add(caLifetime),
			KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
			IsCA:     true, BasicConstraintsValid: true,
		}
		certPEM, err := sign(template, template, key.Public(), key)
		if err != nil {
			return nil, err
		}
		a.CAs[name] = Pair{Cert: certPEM, Key: keyPEM}
	}
	a.EncryptionKey = make([]byte, encryptionKeySize)
	_, _ = rand.Read(a.EncryptionKey) // documented never to fail
	var err error
	a.ServiceAccountKey, err = newRSAKey()
	return a, err
}

// LoadAuthorities reads what Save wrote.
func LoadAuthorities(dir datadir.Dir) (*Authorities, error) {
	if datadir.Exists(dir.Keyring()) {
		return loadKeyring(dir)
	}
	a := &Authorities{CAs: map[datadir.CAName]Pair{}}
	var err error
	for _, name := range datadir.CANames {
		if a.CAs[name], err = ReadPair(dir.CA(name)); err != nil {
			return nil, err
		}
	}
	if a.ServiceAccountKey, err = readFile(dir.ServiceAccountKey()); err != nil {
		return nil, err
	}
	if a.EncryptionKey, err = readFile(dir.EncryptionKey()); err != nil {
		return nil, err
	}
	return a, a.Validate()
}

// Validate checks that every key is there and usable.
func (a *Authorities) Validate() error {
	for _, name := range datadir.CANames {
		if _, _, err := a.CAs[name].parse(); err != nil {
			return fmt.Errorf("CA %s: %w", name, err)
		}
	}
	if _, err := keyutil.ParsePrivateKeyPEM(a.ServiceAccountKey); err != nil {
		return fmt.Errorf("service account key: %w", err)
	}
	if len(a.EncryptionKey) != encryptionKeySize {
		return errors.New("the key for Secrets has the wrong size")
	}
	return nil
}

// Save writes the keys to a data dir.
func (a *Authorities) Save(dir datadir.Dir) error {
	if a.needsKeyring() {
		if err := datadir.WriteJSON(dir.Keyring(), NewKeyring(*a)); err != nil {
			return err
		}
	}
	for _, name := range datadir.CANames {
		if err := (Pair{Cert: a.Trusted(name), Key: a.CAs[name].Key}).Write(dir.CA(name)); err != nil {
			return err
		}
	}
	serviceKeys := slices.Concat(a.ServiceAccountKey, a.Ring.Spare.ServiceAccountKey) // the first signs
	err := errors.Join(datadir.WriteFile(dir.ServiceAccountKey(), serviceKeys, 0o600), datadir.WriteFile(dir.EncryptionKey(), a.EncryptionKey, 0o600))
	if err != nil || a.needsKeyring() {
		return err
	}
	return datadir.Remove(dir.Keyring())
}

// CrossSign returns each of the CAs in next as a certificate from its counterpart in old.
func CrossSign(next, old Signers) (map[datadir.CAName][]byte, error) {
	cross := map[datadir.CAName][]byte{}
	for _, name := range datadir.CANames {
		ca, _, nextErr := next.CAs[name].parse()
		parent, key, oldErr := old.CAs[name].parse()
		err := errors.Join(nextErr, oldErr)
		if err == nil {
			cross[name], err = sign(&x509.Certificate{
				RawSubject: ca.RawSubject, SubjectKeyId: ca.SubjectKeyId, AuthorityKeyId: parent.SubjectKeyId,
				NotBefore: ca.NotBefore, NotAfter: ca.NotAfter, KeyUsage: ca.KeyUsage, IsCA: true, BasicConstraintsValid: true,
			}, parent, ca.PublicKey, key)
		}
		if err != nil {
			return nil, fmt.Errorf("CA %s: %w", name, err)
		}
	}
	return cross, nil
}

// ServerCA returns the certificate that tokens pin.
func (a *Authorities) ServerCA() []byte { return a.CAs[datadir.ServerCA].Cert }

// Write stores the pair.
func (p Pair) Write(at datadir.KeyPair) error {
	if err := datadir.WriteFile(at.Key, p.Key, 0o600); err != nil {
		return err
	}
	return datadir.WriteFile(at.Cert, p.Cert, 0o644)
}

// ReadPair reads what Write stored.
func ReadPair(at datadir.KeyPair) (Pair, error) {
	cert, certErr := readFile(at.Cert)
	key, keyErr := readFile(at.Key)
	if certErr != nil && !limited.Exhausted(keyErr) {
		return Pair{Key: key}, certErr
	}
	return Pair{Cert: cert, Key: key}, keyErr
}

func readFile(path string) ([]byte, error) { return limited.ReadFile(path, limited.MaxText) }

func (p Pair) parse() (*x509.Certificate, crypto.Signer, error) {
	pair, err := tls.X509KeyPair(p.Cert, p.Key)
	if err != nil {
		return nil, nil, err
	}
	signer, ok := pair.PrivateKey.(crypto.Signer)
	if !ok {
		return nil, nil, errors.New("the key cannot sign")
	}
	return pair.Leaf, signer, nil
}
