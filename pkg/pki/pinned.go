package pki

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"time"
)

// NewPinned returns a certificate for ServerAPIName that no CA has signed, and its key. A client trusts it by
// having that very certificate, so it is valid at any time that a clock may show.
func NewPinned() (certificate, keyPEM []byte, err error) {
	keyPEM, key, err := NewKey()
	if err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "quorate-witness"}, DNSNames: []string{ServerAPIName},
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	certificate, err = sign(template, template, key.Public(), key)
	return certificate, keyPEM, err
}
