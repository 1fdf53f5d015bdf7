package controlplane

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/pki"
)

const (
	authProxyUser    = "system:auth-proxy"
	controllerConfig = "controller"
	schedulerConfig  = "scheduler"
)

// Leaves describes every certificate that the server issues to itself.
func (c ControlPlane) Leaves() map[datadir.LeafName]pki.Leaf {
	local := []string{"localhost", "127.0.0.1", "::1", c.cfg.LocalIP().String()}
	host := append([]string{c.cfg.Name}, local...)
	for _, ip := range c.cfg.IPs {
		host = append(host, ip.String())
	}
	public := append(append([]string{c.cfg.Advertise.Addr().String(), c.HostIP().String()}, host...), c.cfg.TLSSANs...)
	for _, ip := range slices.Concat(c.cfg.ExternalIPs, c.cfg.APIVIPs) {
		public = append(public, ip.String())
	}
	api := append([]string{kube.AnyAPIServer, "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc." + c.cfg.Network.ClusterDomain}, public...)
	for _, cidr := range c.cfg.Network.ServiceCIDRs {
		api = append(api, cidr.Masked().Addr().Next().String())
	}
	masters := []string{"system:masters"}
	return map[datadir.LeafName]pki.Leaf{
		datadir.Admin:             {CA: datadir.ClientCA, User: "system:admin", Groups: masters},
		datadir.Supervisor:        {CA: datadir.ClientCA, User: "system:quorate", Groups: masters},
		datadir.APIServerClient:   {CA: datadir.ClientCA, User: "system:apiserver", Groups: masters},
		datadir.ControllerManager: {CA: datadir.ClientCA, User: "system:kube-controller-manager"},
		datadir.Scheduler:         {CA: datadir.ClientCA, User: "system:kube-scheduler"},
		datadir.AuthProxy:         {CA: datadir.RequestHeaderCA, User: authProxyUser},
		datadir.APIServerServing:  {CA: datadir.ServerCA, User: APIServer, Hosts: api},
		datadir.LocalServing:      {CA: datadir.ServerCA, User: "localhost", Hosts: host},
		datadir.ServerAPIServing:  {CA: datadir.ServerCA, User: "quorate", Hosts: append([]string{pki.ServerAPIName}, public...)},
		datadir.EtcdClient:        {CA: datadir.EtcdServerCA, User: "etcd-client"},
		datadir.EtcdServing:       {CA: datadir.EtcdServerCA, User: "etcd-server", Hosts: host, Client: true},
		datadir.EtcdPeer:          {CA: datadir.EtcdPeerCA, User: "etcd-peer", Hosts: host, Client: true},
	}
}

// HostIP returns the address at which other hosts reach the two APIs.
func (c ControlPlane) HostIP() netip.Addr {
	if c.cfg.BindAddress.IsUnspecified() {
		return c.cfg.IP()
	}
	return c.cfg.BindAddress
}

// OwnIP returns the address at which this host reaches the two APIs.
func (c ControlPlane) OwnIP() netip.Addr {
	if c.cfg.BindAddress.IsUnspecified() {
		return c.cfg.LocalIP()
	}
	return c.cfg.BindAddress
}

// Balancer returns where the local balancer listens, on a server that needs one.
func (c ControlPlane) Balancer() netip.AddrPort {
	return netip.AddrPortFrom(c.cfg.LocalIP(), c.cfg.BalancerPort)
}

// EnsureCredentials issues the certificates that are missing, wrong or due, and
// writes the kubeconfigs. It returns the names of those that it issued.
func (c ControlPlane) EnsureCredentials(issuer pki.Issuer, now time.Time) (issued []datadir.LeafName, err error) {
	for name, leaf := range c.Leaves() {
		fresh, err := issuer.Ensure(leaf, c.dir.Leaf(name), now)
		if err != nil {
			return nil, fmt.Errorf("issue certificate %s: %w", name, err)
		}
		if fresh {
			issued = append(issued, name)
		}
	}
	for name, leaf := range map[string]datadir.LeafName{controllerConfig: datadir.ControllerManager, schedulerConfig: datadir.Scheduler} {
		// By path, so that a running child picks up a renewed certificate.
		pair := c.dir.Leaf(leaf)
		data, err := c.kubeconfig(issuer.Trusted(datadir.ServerCA), &clientcmdapi.AuthInfo{ClientCertificate: pair.Cert, ClientKey: pair.Key})
		if err == nil {
			err = datadir.WriteFile(c.dir.Kubeconfig(name), data, 0o600)
		}
		if err != nil {
			return nil, err
		}
	}
	if err := c.writeCAFiles(issuer.Authorities); err != nil {
		return nil, err
	}
	return issued, c.writeAdminKubeconfig(issuer.ServerChains())
}

// signerFile holds only the CA that issues, as the controller manager takes no more.
func (c ControlPlane) signerFile(ca datadir.CAName) string {
	return filepath.Join(c.dir.TLS(), string(ca)+".nochain.crt")
}

// chainsFile is what Pods are given to trust.
func (c ControlPlane) chainsFile() string { return filepath.Join(c.dir.TLS(), "server-ca.chain.crt") }

func (c ControlPlane) writeCAFiles(a *pki.Authorities) error {
	err := datadir.WriteFile(c.chainsFile(), a.ServerChains(), 0o644)
	for _, ca := range []datadir.CAName{datadir.ServerCA, datadir.ClientCA} {
		err = errors.Join(err, datadir.WriteFile(c.signerFile(ca), pki.FirstCert(a.CAs[ca].Cert), 0o644))
	}
	return err
}

// writeAdminKubeconfig embeds the credentials, so that the file can be copied elsewhere.
func (c ControlPlane) writeAdminKubeconfig(ca []byte) error {
	admin, err := pki.ReadPair(c.dir.Leaf(datadir.Admin))
	if err != nil {
		return err
	}
	data, err := c.kubeconfig(ca, &clientcmdapi.AuthInfo{ClientCertificateData: admin.Cert, ClientKeyData: admin.Key})
	if err != nil {
		return err
	}
	if err := datadir.WriteFile(c.dir.AdminKubeconfig(), data, 0o600); err != nil {
		return err
	}
	if err := c.copyKubeconfig(data); err != nil {
		return fmt.Errorf("%w; choose another --write-kubeconfig", err)
	}
	return nil
}

func (c ControlPlane) copyKubeconfig(data []byte) error {
	out := c.cfg.Kubeconfig
	if out.Path == "" {
		return nil
	}
	// Others must be able to enter a folder made for a file that they may read.
	if err := os.MkdirAll(filepath.Dir(out.Path), 0o755); err != nil {
		return err
	}
	if err := datadir.WriteFile(out.Path, data, out.Mode); err != nil || out.GID < 0 {
		return err
	}
	return os.Chown(out.Path, -1, out.GID)
}

func (c ControlPlane) kubeconfig(ca []byte, user *clientcmdapi.AuthInfo) ([]byte, error) {
	cluster := &clientcmdapi.Cluster{Server: "https://" + netip.AddrPortFrom(c.OwnIP(), c.cfg.APIPort).String(), CertificateAuthorityData: ca}
	if c.cfg.Disable.APIServer {
		cluster.Server, cluster.TLSServerName = "https://"+c.Balancer().String(), kube.AnyAPIServer
	}
	return clientcmd.Write(kube.Kubeconfig(cluster, user))
}

// RefreshAdminKubeconfig puts the admin's present certificate into a data dir's
// kubeconfig, for a command that does not know the server's settings.
func RefreshAdminKubeconfig(dir datadir.Dir) error {
	admin, err := pki.ReadPair(dir.Leaf(datadir.Admin))
	if err != nil {
		return err
	}
	kubeconfig, err := clientcmd.LoadFromFile(dir.AdminKubeconfig())
	if err != nil {
		return err
	}
	for _, user := range kubeconfig.AuthInfos {
		user.ClientCertificateData, user.ClientKeyData = admin.Cert, admin.Key
	}
	data, err := clientcmd.Write(*kubeconfig)
	if err != nil {
		return err
	}
	return datadir.WriteFile(dir.AdminKubeconfig(), data, 0o600)
}
