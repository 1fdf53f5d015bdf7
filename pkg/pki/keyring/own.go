package keyring

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/limited"
	"quorate.dev/quorate/pkg/pki"
)

// ReadOwn reads the CAs and the service account key that an operator has put in a folder, under K3s's names. Any may be missing.
func ReadOwn(folder string) (own pki.Signers, err error) {
	var problems config.Problems
	own.CAs = map[datadir.CAName]pki.Pair{}
	for _, name := range datadir.CANames {
		base := filepath.Join(folder, string(name))
		cert, certErr := readPEM(base + ".crt")
		key, keyErr := readPEM(base + ".key")
		switch problems.Add(certErr, keyErr); {
		case certErr != nil, keyErr != nil, cert == nil && key == nil:
		case cert == nil, key == nil:
			problems.Add(fmt.Errorf("%[1]s.crt and %[1]s.key belong together, and one is missing; put it there, or remove the other", base))
		default:
			if own.CAs[name], err = Normalize(cert, key); err != nil {
				problems.Add(fmt.Errorf("%s: %w", base, err))
			}
		}
	}
	path := filepath.Join(folder, "service.key")
	if own.ServiceAccountKey, err = readPEM(path); own.ServiceAccountKey != nil {
		if _, parseErr := keyutil.ParsePrivateKeyPEM(own.ServiceAccountKey); parseErr != nil {
			err = fmt.Errorf("%s holds no RSA or ECDSA key in PEM without a passphrase; replace it, or remove it for a new one", path)
		}
	}
	problems.Add(err)
	return own, problems.Err()
}

// readPEM returns nil for a file that is missing. The text ends in a newline, so that more can follow it.
func readPEM(path string) ([]byte, error) {
	data, err := limited.ReadFile(path, limited.MaxText)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	// Files that were joined with cat have a byte order mark each.
	return append(bytes.TrimSpace(bytes.ReplaceAll(data, []byte("\ufeff"), nil)), '\n'), nil
}

// Normalize returns a pair with the CA's own certificate first, and with nothing but certificates beside it.
func Normalize(certPEM, keyPEM []byte) (pair pki.Pair, err error) {
	certs, err := certutil.ParseCertsPEM(certPEM)
	if err != nil {
		return pair, errors.New("the .crt file holds no certificate in PEM; convert it with `openssl x509`")
	}
	parsed, _ := keyutil.ParsePrivateKeyPEM(keyPEM)
	key, ok := parsed.(crypto.Signer)
	if !ok {
		return pair, errors.New("the .key file holds no key in PEM without a passphrase; convert it with `openssl pkey`")
	}
	own := slices.IndexFunc(certs, func(c *x509.Certificate) bool { return sameKey(c.PublicKey, key.Public()) })
	if own < 0 {
		return pair, errors.New("the .key file belongs to no certificate in the .crt file; give the CA's own key")
	}
	if pair.Key, err = keyutil.MarshalPrivateKeyToPEM(key); err != nil {
		return pair, errors.New("Kubernetes signs only with RSA and ECDSA keys; make the CA with one of those") //nolint:staticcheck // a name
	}
	pair.Cert, err = certutil.EncodeCertificates(slices.Concat(certs[own:own+1], certs[:own], certs[own+1:])...)
	return pair, err
}

func sameKey(a, b crypto.PublicKey) bool {
	key, ok := a.(interface{ Equal(crypto.PublicKey) bool })
	return ok && key.Equal(b)
}

// Complete returns a cluster's keys: own, and new ones for all that it lacks. It refuses CAs that would
// not work, or that would let one kind of client pass for another. replaced is empty for a new cluster.
func Complete(own, replaced pki.Signers, now time.Time) (*pki.Authorities, error) {
	a, err := pki.NewAuthorities(now)
	if err != nil {
		return nil, err
	}
	var problems config.Problems
	if own.ServiceAccountKey != nil {
		a.ServiceAccountKey = own.ServiceAccountKey
		problems.Add(checkServiceKey(own.ServiceAccountKey, replaced.ServiceAccountKey))
	}
	for _, name := range datadir.CANames {
		if pair, given := own.CAs[name]; given {
			a.CAs[name] = pair
			if err := checkCA(name, own, replaced, now); err != nil {
				problems.Add(fmt.Errorf("CA %s %w", name, err))
			}
		}
	}
	if err := problems.Err(); err != nil {
		return nil, err
	}
	return a, a.Validate()
}

func checkServiceKey(own, replaced []byte) error {
	keys, _ := keyutil.ParsePublicKeysPEM(own)
	old, _ := keyutil.ParsePublicKeysPEM(replaced)
	for _, key := range keys {
		if slices.ContainsFunc(old, func(o any) bool { return sameKey(o, key) }) {
			return errors.New("service.key holds a key that the cluster has now, which would stay valid; take that key out, or remove the file for a new one")
		}
	}
	return nil
}

func checkCA(name datadir.CAName, own, replaced pki.Signers, now time.Time) error {
	chain, err := certutil.ParseCertsPEM(own.CAs[name].Cert)
	if err != nil {
		return fmt.Errorf("is unreadable: %w", err)
	}
	ca := chain[0]
	if !ca.IsCA || (ca.KeyUsage != 0 && ca.KeyUsage&x509.KeyUsageCertSign == 0) {
		return errors.New("may not sign certificates; issue it with basicConstraints CA:TRUE and keyUsage keyCertSign")
	}
	for _, c := range chain {
		if now.Before(c.NotBefore) || now.After(c.NotAfter) {
			return fmt.Errorf("has the certificate %q, which is valid only from %s to %s; renew it, or set the clock",
				c.Subject.CommonName, c.NotBefore.Format(time.RFC3339), c.NotAfter.Format(time.RFC3339))
		}
	}
	for _, other := range datadir.CANames {
		if other != name && restsOn(chain, own.CAs[other]) {
			return fmt.Errorf("is CA %[1]s or was signed by it, so its clients could pass for those of %[1]s; give each its own CA, signed by a root or an intermediate", other)
		}
		if restsOn(chain, replaced.CAs[other]) {
			return fmt.Errorf("is the cluster's present CA %s or was signed by it, so the old key would stay valid; give a CA with a new key, from another signer", other)
		}
	}
	return checkConstraints(name, own, ca, now)
}

// restsOn reports whether a certificate of a chain has the key of a CA, or its signature.
func restsOn(chain []*x509.Certificate, ca pki.Pair) bool {
	certs, err := certutil.ParseCertsPEM(ca.Cert)
	return err == nil && slices.ContainsFunc(chain, func(c *x509.Certificate) bool {
		return sameKey(c.PublicKey, certs[0].PublicKey) || c.CheckSignatureFrom(certs[0]) == nil
	})
}

// checkConstraints tries the CA out, as one from a company's root may be limited to some names or uses.
func checkConstraints(name datadir.CAName, own pki.Signers, ca *x509.Certificate, now time.Time) error {
	leaf, uses := pki.Leaf{CA: name, User: "trial", Client: true}, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
	switch name {
	case datadir.ServerCA:
		leaf.Hosts, uses = []string{"kubernetes", "localhost", "127.0.0.1"}, []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	case datadir.EtcdServerCA, datadir.EtcdPeerCA:
		leaf.Hosts, uses = []string{"localhost", "127.0.0.1"}, append(uses, x509.ExtKeyUsageServerAuth)
	}
	signed, err := pki.Issuer{Authorities: &pki.Authorities{CAs: own.CAs}, Lifetime: time.Hour}.Sign(leaf, ca.PublicKey, now)
	if err != nil {
		return fmt.Errorf("cannot sign: %w", err)
	}
	certs, err := certutil.ParseCertsPEM(signed)
	roots := x509.NewCertPool()
	roots.AddCert(ca)
	for i := 0; err == nil && i < len(uses); i++ {
		_, err = certs[0].Verify(x509.VerifyOptions{Roots: roots, CurrentTime: now, KeyUsages: uses[i : i+1]})
	}
	if err != nil {
		return fmt.Errorf("cannot issue the cluster's certificates (%w); issue it without name constraints or extendedKeyUsage", err)
	}
	return nil
}
