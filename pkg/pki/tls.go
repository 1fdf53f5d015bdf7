package pki

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"

	"quorate.dev/quorate/pkg/base/datadir"
)

// ClientTLS returns a configuration that trusts the CA in caFile and presents a
// certificate. It reads the pair at each handshake, so a renewal needs no restart.
func ClientTLS(caFile string, pair datadir.KeyPair) (*tls.Config, error) {
	roots, err := ReadPool(caFile)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS12,
		RootCAs:    roots,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return loadPair(pair)
		},
	}, nil
}

// ServerTLS is ClientTLS for a listener; caFile is the CA of its clients.
func ServerTLS(caFile string, pair datadir.KeyPair, auth tls.ClientAuthType) (*tls.Config, error) {
	clients, err := ReadPool(caFile)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:     tls.VersionTLS12,
		ClientCAs:      clients,
		ClientAuth:     auth,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return loadPair(pair) },
	}, nil
}

func loadPair(pair datadir.KeyPair) (*tls.Certificate, error) {
	stored, err := ReadPair(pair)
	if err != nil {
		return &tls.Certificate{}, err
	}
	cert, err := tls.X509KeyPair(stored.Cert, stored.Key)
	return &cert, err
}

// ReadPool returns a pool that trusts the CA in a file.
func ReadPool(caFile string) (*x509.CertPool, error) {
	data, err := readFile(caFile)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(data) {
		return nil, fmt.Errorf("%s holds no certificate; copy it from another server", caFile)
	}
	return pool, nil
}
