// Package expiry says how near a server's certificates are to their end.
package expiry

import (
	"crypto/x509"
	"time"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/pki"
)

// Status says whether a certificate needs attention.
type Status string

// The statuses.
const (
	OK         Status = "OK"
	Due        Status = "Due"
	Expired    Status = "Expired"
	Unreadable Status = "Unreadable"
)

// caNotice is how long before its end a CA, which only an operator replaces, counts as due.
const caNotice = 365 * 24 * time.Hour

// Certificate is one certificate file.
type Certificate struct {
	Name    string    `json:"name"`
	Subject string    `json:"subject,omitempty"`
	CA      bool      `json:"ca"`
	Expires time.Time `json:"expires,omitzero"`
	Status  Status    `json:"status"`
}

// OfServer reads the CAs in a data dir, and the certificates that its server issues to itself.
func OfServer(dir datadir.Dir, now time.Time) (all []Certificate) {
	for _, name := range datadir.CANames {
		c := read(string(name), dir.CA(name).Cert, now)
		c.CA = true // also if it is unreadable
		all = append(all, c)
	}
	for _, name := range datadir.LeafNames {
		all = append(all, read(string(name), dir.Leaf(name).Cert, now))
	}
	return all
}

// OfNode reads the certificates with which a host runs Pods.
func OfNode(dir datadir.Dir, now time.Time) (all []Certificate) {
	for _, name := range datadir.NodeCerts {
		all = append(all, read(string(name), dir.NodeCert(name).Cert, now))
	}
	return all
}

func read(name, path string, now time.Time) Certificate {
	cert, err := pki.ReadCert(path)
	if err != nil {
		return Certificate{Name: name, Status: Unreadable}
	}
	return Certificate{Name: name, Subject: cert.Subject.CommonName, CA: cert.IsCA, Expires: cert.NotAfter, Status: statusOf(cert, now)}
}

func statusOf(cert *x509.Certificate, now time.Time) Status {
	switch {
	case now.After(cert.NotAfter):
		return Expired
	case cert.IsCA && cert.NotAfter.Sub(now) < caNotice, !cert.IsCA && now.After(pki.RenewAt(cert)):
		return Due
	}
	return OK
}
