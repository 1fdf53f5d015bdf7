package node

import (
	"net/netip"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/kube"
)

// Balancer returns where a node's programs reach the Kubernetes API.
func Balancer(cfg *config.Node) netip.AddrPort { return netip.AddrPortFrom(loopback, cfg.BalancerPort) }

// kubeconfig writes the kubeconfig for one of the node's certificates, and returns its path.
func (n *node) kubeconfig(name datadir.NodeCert) (string, error) {
	pair, path := n.dir.NodeCert(name), n.dir.Agent(string(name)+".kubeconfig")
	data, err := clientcmd.Write(kube.Kubeconfig(
		&clientcmdapi.Cluster{Server: "https://" + Balancer(n.cfg).String(), TLSServerName: kube.AnyAPIServer, CertificateAuthority: n.dir.NodeCA(datadir.ServerCA)},
		&clientcmdapi.AuthInfo{ClientCertificate: pair.Cert, ClientKey: pair.Key},
	))
	if err != nil {
		return "", err
	}
	return path, datadir.WriteFile(path, data, 0o600)
}
