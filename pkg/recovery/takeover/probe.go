package takeover

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/listing"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/recovery/k3s/datastore"
)

const probeTimeout = 2 * time.Second

// answering returns the addresses at which a certificate from one of the CAs is shown. It sends no request.
func answering(ctx context.Context, addresses []string, cas ...[]byte) (found []string) {
	roots := x509.NewCertPool()
	for _, ca := range cas {
		roots.AppendCertsFromPEM(ca)
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	ours := make([]bool, len(addresses))
	var probes sync.WaitGroup
	for i, address := range addresses {
		probes.Go(func() {
			// The name is of no interest, and etcd ends the handshake as soon as it has shown its certificate.
			dialer := tls.Dialer{Config: &tls.Config{InsecureSkipVerify: true, VerifyConnection: func(state tls.ConnectionState) error {
				_, err := state.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: roots})
				ours[i] = err == nil
				return nil
			}}}
			if conn, err := dialer.DialContext(ctx, "tcp", address); err == nil {
				_ = conn.Close()
			}
		})
	}
	probes.Wait()
	for i, address := range addresses {
		if ours[i] {
			found = append(found, address)
		}
	}
	return found
}

// judgeOtherServers blocks while another control plane has this cluster's CAs. This host's own K3s counts only if it is not going to be stopped.
func (p *plan) judgeOtherServers(ctx context.Context, stoppedHere bool) {
	signers, err := p.survey.bootstrap.Signers()
	if err != nil || p.Rehearsal { // judgeKeys reports the error
		return
	}
	hosts, own := slices.Clone(p.survey.apiServers), []string{p.cfg.Advertise.Addr().String()}
	for _, node := range p.survey.servers() {
		if hosts = append(hosts, addressesOf(node, corev1.NodeInternalIP)...); node.Name == p.cfg.Name {
			own = append(own, addressesOf(node, corev1.NodeInternalIP, corev1.NodeExternalIP)...)
		}
	}
	var addresses []string
	for _, host := range slices.Compact(slices.Sorted(slices.Values(hosts))) {
		ip, err := netip.ParseAddr(host)
		if err != nil || (slices.Contains(own, host) || slices.Contains(p.cfg.IPs, ip)) && !p.NoInstall && !stoppedHere {
			continue
		}
		for _, port := range []uint16{p.cfg.APIPort, etcd.ClientPort, etcd.PeerPort} {
			addresses = append(addresses, net.JoinHostPort(host, strconv.Itoa(int(port))))
		}
	}
	found := listing.Short(answering(ctx, addresses, signers.CAs[datadir.ServerCA].Cert, signers.CAs[datadir.EtcdServerCA].Cert, signers.CAs[datadir.EtcdPeerCA].Cert))
	switch {
	case found == "":
	case p.NoInstall && p.store.Kind == datastore.Snapshot:
		p.settings["disable-agent"] = []string{"true"}
		p.change("The cluster still answers at %s, so this is a rehearsal: the new server runs no Pods.", found)
	case p.NoInstall:
		p.block("The cluster still answers at %s, and two control planes must never serve at once. Stop K3s there, or add --rehearsal for a server that runs no Pods.", found)
	default:
		p.block("Other servers still answer, at %s, and two control planes must never serve at once. When nothing else blocks, run `systemctl disable --now k3s` "+
			"on them, one at a time. If one of them runs quorate already, give --server.", found)
	}
}
