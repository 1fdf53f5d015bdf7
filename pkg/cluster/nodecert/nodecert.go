// Package nodecert issues a node's certificates on a server, and stores them on the node.
package nodecert

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"quorate.dev/quorate/pkg/apis/names"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/limited"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/pki/token"
)

// Leaves describes the certificates of a node.
func Leaves(name string, ips []netip.Addr) map[datadir.NodeCert]pki.Leaf {
	user, hosts := "system:node:"+name, []string{name}
	for _, ip := range ips {
		hosts = append(hosts, ip.String())
	}
	return map[datadir.NodeCert]pki.Leaf{
		datadir.KubeletClient:  {CA: datadir.ClientCA, User: user, Groups: []string{"system:nodes"}},
		datadir.KubeletServing: {CA: datadir.ServerCA, User: name, Hosts: hosts},
		datadir.KubeProxy:      {CA: datadir.ClientCA, User: "system:kube-proxy"},
		// As the node, so that it can change no Node but its own.
		datadir.Flannel: {CA: datadir.ClientCA, User: user, Groups: []string{"system:nodes", names.GroupFlannel}},
	}
}

// Issue answers a request with certificates.
func Issue(issuer pki.Issuer, r serverapi.NodeRequest, now time.Time) (serverapi.NodeGrant, error) {
	grant := serverapi.NodeGrant{
		ServerCA: issuer.Trusted(datadir.ServerCA), ClientCA: issuer.Trusted(datadir.ClientCA), Certs: map[datadir.NodeCert][]byte{},
	}
	// Those after the one that issues are from a rotation that is yet to come, or was aborted and may come again.
	for i, hash := range issuer.CAHashes() {
		if hash == token.HashCA(issuer.ServerCA()) {
			grant.CAHashes = issuer.CAHashes()[:i+1]
		}
	}
	key, err := x509.ParsePKIXPublicKey(r.PublicKey)
	if err != nil {
		return grant, fmt.Errorf("the node's public key: %w", err)
	}
	for name, leaf := range Leaves(r.Node, r.IPs) {
		if grant.Certs[name], err = issuer.Sign(leaf, key, now); err != nil {
			return grant, err
		}
	}
	return grant, nil
}

// Request returns the request for this host's certificates, and makes its key if there is none.
func Request(cfg *config.Node) (serverapi.NodeRequest, error) {
	r := serverapi.NodeRequest{Node: cfg.Name, IPs: cfg.AllIPs()}
	key, err := pki.EnsureKey(datadir.Dir(cfg.DataDir).NodeCert(datadir.KubeletClient).Key)
	if err == nil {
		r.PublicKey, err = x509.MarshalPKIXPublicKey(key.Public())
	}
	return r, err
}

// Obtain gets this host's certificates from issue, and saves them. If they come from another CA than
// the last, it gets them for a new key, as the old one may have leaked with that CA's.
func Obtain(cfg *config.Node, issue func(serverapi.NodeRequest) (serverapi.NodeGrant, error)) (grant serverapi.NodeGrant, err error) {
	dir := datadir.Dir(cfg.DataDir)
	request, err := Request(cfg)
	if err != nil {
		return grant, err
	}
	if grant, err = issue(request); err != nil {
		return grant, err
	}
	if old, err := limited.ReadFile(dir.NodeCA(datadir.ClientCA), limited.MaxText); err != nil || bytes.Equal(pki.FirstCert(old), pki.FirstCert(grant.ClientCA)) {
		return grant, Save(dir, grant)
	}
	keyPEM, key, err := pki.NewKey()
	if err != nil {
		return grant, err
	}
	if request.PublicKey, err = x509.MarshalPKIXPublicKey(key.Public()); err != nil {
		return grant, err
	}
	if grant, err = issue(request); err != nil {
		return grant, err
	}
	if err := datadir.WriteFile(dir.NodeCert(datadir.KubeletClient).Key, keyPEM, 0o600); err != nil {
		return grant, err
	}
	return grant, Save(dir, grant)
}

// Due reports whether this host's certificates are missing, old, or for other addresses.
func Due(cfg *config.Node, now time.Time) bool {
	dir := datadir.Dir(cfg.DataDir)
	for _, name := range datadir.NodeCerts {
		cert, err := pki.ReadLeaf(dir.NodeCert(name))
		if err != nil || now.After(pki.RenewAt(cert)) || now.Before(cert.NotBefore) {
			return true
		}
		for _, ip := range cfg.AllIPs() {
			if name == datadir.KubeletServing && !slices.ContainsFunc(cert.IPAddresses, net.IP(ip.AsSlice()).Equal) {
				return true
			}
		}
	}
	return false
}

// Save stores a grant's certificates. The programs read them afresh, but must restart for other CAs.
// Those come last, so that a node which has them has all the rest.
func Save(dir datadir.Dir, grant serverapi.NodeGrant) error {
	for _, name := range datadir.NodeCerts {
		if len(grant.Certs[name]) == 0 {
			return fmt.Errorf("the server sent no %s certificate; check that it runs the same release", name)
		}
		if err := datadir.WriteFile(dir.NodeCert(name).Cert, grant.Certs[name], 0o644); err != nil {
			return err
		}
	}
	return errors.Join(
		datadir.WriteFile(dir.NodeCA(datadir.ClientCA), grant.ClientCA, 0o644),
		datadir.WriteFile(dir.NodeCA(datadir.ServerCA), grant.ServerCA, 0o644),
	)
}
