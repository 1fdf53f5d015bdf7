package historyapi

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/pki"
)

const (
	loopback = "127.0.0.1"
	// reader is the only user, and the name of everything in the kubeconfig.
	reader = "quorate-history"
)

// credentials are made for one run, and held in memory.
type credentials struct {
	*pki.Authorities
	// etcd is what etcd and the API server show each other, api what the API server shows to user.
	etcd, api, user pki.Pair

	files []*os.File
	// err is the first failure of file.
	err error
}

func newCredentials() (c *credentials, err error) {
	c = &credentials{}
	if c.Authorities, err = pki.NewAuthorities(time.Now()); err != nil {
		return nil, err
	}
	return c, errors.Join(
		c.issue(&c.etcd, pki.Leaf{CA: datadir.EtcdServerCA, User: "etcd", Hosts: []string{loopback}, Client: true}),
		c.issue(&c.api, pki.Leaf{CA: datadir.ServerCA, User: "api", Hosts: []string{loopback}}),
		c.issue(&c.user, pki.Leaf{CA: datadir.ClientCA, User: reader}))
}

func (c *credentials) issue(pair *pki.Pair, leaf pki.Leaf) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	if pair.Key, err = keyutil.MarshalPrivateKeyToPEM(key); err != nil {
		return err
	}
	pair.Cert, err = pki.Issuer{Authorities: c.Authorities, Lifetime: pki.DefaultLifetime}.Sign(leaf, key.Public(), time.Now())
	return err
}

// file returns a path at which this user's processes can read data, for as long as this process lives.
func (c *credentials) file(data []byte) string {
	fd, err := unix.MemfdCreate(reader, unix.MFD_CLOEXEC)
	if err == nil {
		file := os.NewFile(uintptr(fd), reader)
		c.files = append(c.files, file)
		_, err = file.Write(data)
	}
	c.err = cmp.Or(c.err, err)
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), fd)
}

func (c *credentials) close() {
	for _, file := range c.files {
		_ = file.Close()
	}
}

func (c *credentials) kubeconfig(address *net.TCPAddr) clientcmdapi.Config {
	return clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{reader: {Server: "https://" + address.String(), CertificateAuthorityData: c.ServerCA()}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{reader: {ClientCertificateData: c.user.Cert, ClientKeyData: c.user.Key}},
		Contexts:       map[string]*clientcmdapi.Context{reader: {Cluster: reader, AuthInfo: reader}},
		CurrentContext: reader,
	}
}

// IsOwn reports whether a kubeconfig holds nothing but what Serve once gave out.
func IsOwn(kubeconfig *clientcmdapi.Config) bool {
	return len(kubeconfig.Clusters) == 1 && len(kubeconfig.AuthInfos) == 1 && kubeconfig.AuthInfos[reader] != nil
}
