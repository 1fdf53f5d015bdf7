package pki

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"slices"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/limited"
)

const (
	// DefaultLifetime is how long a leaf certificate lasts.
	DefaultLifetime = 365 * 24 * time.Hour
	// clockSkew backdates certificates, for peers whose clocks are behind.
	clockSkew = time.Hour
)

// A Leaf describes a certificate.
type Leaf struct {
	CA     datadir.CAName
	User   string
	Groups []string
	// Hosts are the names and addresses that it serves. With none it is for clients only.
	Hosts []string
	// Client lets a certificate with Hosts authenticate a client too.
	Client bool
}

// An Issuer signs leaf certificates.
type Issuer struct {
	*Authorities
	Lifetime time.Duration
}

// Sign returns a certificate for pub in PEM, followed by any that a client needs to reach a root from it.
func (i Issuer) Sign(leaf Leaf, pub crypto.PublicKey, now time.Time) ([]byte, error) {
	ca, caKey, err := i.CAs[leaf.CA].parse()
	if err != nil {
		return nil, fmt.Errorf("CA %s: %w", leaf.CA, err)
	}
	template := leaf.template()
	template.NotBefore, template.NotAfter = now.Add(-clockSkew), now.Add(i.Lifetime)
	cert, err := sign(template, ca, pub, caKey)
	return append(cert, i.chain(leaf.CA)...), err
}

// Ensure issues the certificate at a path unless the one there matches leaf and
// is not yet due. The key stays, so that a reader never finds one half of a new pair.
// Only a change of CA, which happens before anything reads, replaces it: it may have leaked with the old CA's.
func (i Issuer) Ensure(leaf Leaf, at datadir.KeyPair, now time.Time) (issued bool, err error) {
	pair, err := ReadPair(at) // whatever is missing or damaged is made anew
	if limited.Exhausted(err) {
		return false, err
	}
	cert, _, err := pair.parse()
	if err == nil && i.current(leaf, cert, now) && bytes.Equal(pair.Cert, append(FirstCert(pair.Cert), i.chain(leaf.CA)...)) {
		return false, nil
	}
	key, err := parseKey(pair.Key)
	if err != nil || cert == nil || !i.signed(leaf.CA, cert) {
		if pair.Key, key, err = NewKey(); err != nil {
			return false, err
		}
	}
	if pair.Cert, err = i.Sign(leaf, key.Public(), now); err != nil {
		return false, err
	}
	return true, pair.Write(at)
}

// RenewAt returns when a leaf certificate is due: with a third of its life left.
func RenewAt(cert *x509.Certificate) time.Time {
	return cert.NotAfter.Add(-cert.NotAfter.Sub(cert.NotBefore.Add(clockSkew)) / 3)
}

func (i Issuer) signed(name datadir.CAName, cert *x509.Certificate) bool {
	ca, _, err := i.CAs[name].parse()
	return err == nil && cert.CheckSignatureFrom(ca) == nil
}

func (i Issuer) current(leaf Leaf, cert *x509.Certificate, now time.Time) bool {
	want := leaf.template()
	return i.signed(leaf.CA, cert) &&
		now.After(cert.NotBefore) && now.Before(RenewAt(cert)) &&
		cert.Subject.CommonName == leaf.User &&
		slices.Equal(slices.Sorted(slices.Values(cert.Subject.Organization)), slices.Sorted(slices.Values(leaf.Groups))) &&
		slices.Equal(cert.DNSNames, want.DNSNames) &&
		slices.EqualFunc(cert.IPAddresses, want.IPAddresses, net.IP.Equal)
}

func (l Leaf) template() *x509.Certificate {
	t := &x509.Certificate{
		Subject:  pkix.Name{CommonName: l.User, Organization: l.Groups},
		KeyUsage: x509.KeyUsageDigitalSignature,
	}
	if len(l.Hosts) > 0 {
		t.ExtKeyUsage = append(t.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	if len(l.Hosts) == 0 || l.Client {
		t.ExtKeyUsage = append(t.ExtKeyUsage, x509.ExtKeyUsageClientAuth)
	}
	for _, host := range slices.Compact(slices.Sorted(slices.Values(l.Hosts))) {
		if ip := net.ParseIP(host); ip != nil {
			t.IPAddresses = append(t.IPAddresses, ip)
		} else {
			t.DNSNames = append(t.DNSNames, host)
		}
	}
	return t
}

// Rekey replaces the certificate at a path with one for the same subject and a new key.
func (i Issuer) Rekey(at datadir.KeyPair, now time.Time) error {
	old, err := ReadCert(at.Cert)
	if err != nil {
		return err
	}
	leaf := Leaf{User: old.Subject.CommonName, Groups: old.Subject.Organization, Hosts: old.DNSNames, Client: slices.Contains(old.ExtKeyUsage, x509.ExtKeyUsageClientAuth)}
	for _, ip := range old.IPAddresses {
		leaf.Hosts = append(leaf.Hosts, ip.String())
	}
	for name := range i.CAs {
		if i.signed(name, old) {
			leaf.CA = name
		}
	}
	if leaf.CA == "" {
		return fmt.Errorf("%s was not issued by this cluster; delete it and restart the server", at.Cert)
	}
	keyPEM, key, err := NewKey()
	if err != nil {
		return err
	}
	certPEM, err := i.Sign(leaf, key.Public(), now)
	if err != nil {
		return err
	}
	return Pair{Cert: certPEM, Key: keyPEM}.Write(at)
}

// ReadCert reads the first certificate in a file.
func ReadCert(path string) (*x509.Certificate, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	certs, err := certutil.ParseCertsPEM(data)
	if err != nil {
		return nil, fmt.Errorf("error reading %s: %w", path, err)
	}
	return certs[0], nil
}

// ReadLeaf reads a certificate, and checks that its key is beside it.
func ReadLeaf(at datadir.KeyPair) (*x509.Certificate, error) {
	pair, err := loadPair(at)
	return pair.Leaf, err
}
