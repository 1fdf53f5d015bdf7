// Package datadir knows where everything lives inside --data-dir, and how to
// change it safely: one process holds the lock, and files are replaced atomically.
//
// The layout is K3s's wherever K3s has one, so that existing recipes work.
package datadir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// Dir is the absolute path of a data dir.
type Dir string

// KeyPair locates a certificate and its private key.
type KeyPair struct{ Cert, Key string }

// CAName names a certificate authority by its path under server/tls.
type CAName string

// The cluster's certificate authorities.
const (
	ServerCA        CAName = "server-ca"
	ClientCA        CAName = "client-ca"
	RequestHeaderCA CAName = "request-header-ca"
	EtcdServerCA    CAName = "etcd/server-ca"
	EtcdPeerCA      CAName = "etcd/peer-ca"
)

// CANames lists every certificate authority.
var CANames = []CAName{ServerCA, ClientCA, RequestHeaderCA, EtcdServerCA, EtcdPeerCA}

// LeafName names a leaf certificate by its path under server/tls.
type LeafName string

// The leaf certificates that each server issues to itself.
const (
	Admin             LeafName = "client-admin"
	Supervisor        LeafName = "client-supervisor"
	ControllerManager LeafName = "client-controller"
	Scheduler         LeafName = "client-scheduler"
	APIServerClient   LeafName = "client-kube-apiserver"
	AuthProxy         LeafName = "client-auth-proxy"
	APIServerServing  LeafName = "serving-kube-apiserver"
	LocalServing      LeafName = "serving-local"
	ServerAPIServing  LeafName = "serving-server-api"
	EtcdClient        LeafName = "etcd/client"
	EtcdServing       LeafName = "etcd/server-client"
	EtcdPeer          LeafName = "etcd/peer-server-client"
)

// LeafNames lists every leaf certificate of a server.
var LeafNames = []LeafName{
	Admin, Supervisor, ControllerManager, Scheduler, APIServerClient, AuthProxy,
	APIServerServing, LocalServing, ServerAPIServing, EtcdClient, EtcdServing, EtcdPeer,
}

// Path joins elem to the data dir.
func (d Dir) Path(elem ...string) string {
	return filepath.Join(append([]string{string(d)}, elem...)...)
}

// TLS is the folder of the CAs and certificates.
func (d Dir) TLS() string { return d.Path("server", "tls") }

// Keyring is the file with all of the cluster's keys, once they have been rotated or if they are an operator's own.
func (d Dir) Keyring() string { return d.Path("server", "cred", "keyring.json") }

// CA locates a certificate authority.
func (d Dir) CA(name CAName) KeyPair { return d.keyPair(string(name)) }

// Leaf locates a leaf certificate.
func (d Dir) Leaf(name LeafName) KeyPair { return d.keyPair(string(name)) }

func (d Dir) keyPair(name string) KeyPair {
	base := filepath.Join(d.TLS(), name)
	return KeyPair{Cert: base + ".crt", Key: base + ".key"}
}

// ServiceAccountKey is the key that signs service account tokens.
func (d Dir) ServiceAccountKey() string { return d.Path("server", "tls", "service.key") }

// Token is the file that holds the server token.
func (d Dir) Token() string { return d.Path("server", "token") }

// NodeToken is a copy of Token, under the name that guides to K3s read.
func (d Dir) NodeToken() string { return d.Path("server", "node-token") }

// AgentToken is the file that holds the agent token.
func (d Dir) AgentToken() string { return d.Path("server", "agent-token") }

// MetricsToken is the file that holds the read-only token for metrics.
func (d Dir) MetricsToken() string { return d.Path("server", "metrics-token") }

// Tokens is the file from which the three token files are written.
func (d Dir) Tokens() string { return d.Path("server", "cred", "tokens.json") }

// Kubeconfig is the kubeconfig of the named client.
func (d Dir) Kubeconfig(name string) string { return d.Path("server", "cred", name+".kubeconfig") }

// AdminKubeconfig is the administrator's kubeconfig.
func (d Dir) AdminKubeconfig() string { return d.Kubeconfig("admin") }

// EtcdSocket is where the API server reaches the etcd proxy.
func (d Dir) EtcdSocket() string { return d.Path("server", "run", "etcd.sock") }

// DB is the folder that holds the member's folder and those moved aside.
func (d Dir) DB() string { return d.Path("server", "db") }

// Etcd is the member's folder.
func (d Dir) Etcd() string { return d.Path("server", "db", "etcd") }

// Peers is the file in which a server remembers the rest of its cluster. It
// lies outside DB, so that wiping that folder cannot lead to a second cluster.
func (d Dir) Peers() string { return d.Path("server", "peers.json") }

// Epochs is the file with what a server knows of its cluster's last reset, and of rival clusters.
func (d Dir) Epochs() string { return d.Path("server", "epochs.json") }

// State is the file that ties a server to its cluster.
func (d Dir) State() string { return d.Path("server", "state.json") }

// BackupSettings is where a server records them, for commands on its host.
func (d Dir) BackupSettings() string { return d.Path("server", "cred", "backup.json") }

// Fence is the file with what a server knows of its cluster's moves, and so whether it is fenced.
func (d Dir) Fence() string { return d.Path("server", "fence.json") }

// Exports is the folder in which an export saves its parts.
func (d Dir) Exports() string { return d.Path("server", "db", "export") }

// Versions is the file with the versions that all servers have reached.
func (d Dir) Versions() string { return d.Path("server", "versions.json") }

// StayOut exists while quorate itself restarts a server that is not to rejoin etcd because of that.
func (d Dir) StayOut() string { return d.Path("server", "stay-out") }

// Restoring exists while a restore gives the data dir another identity.
func (d Dir) Restoring() string { return d.Path("server", "restoring") }

// MoveIdentityAside moves the keys and tokens to a new folder, which it returns if there were any.
func (d Dir) MoveIdentityAside(now time.Time) (aside string, err error) {
	for _, name := range []string{
		"state.json", "peers.json", "epochs.json", "fence.json", "versions.json", "endpoints.json",
		"tls", "cred", "token", "node-token", "agent-token", "metrics-token",
	} {
		if Exists(d.Path("server", name)) {
			if aside == "" {
				if aside, err = os.MkdirTemp(d.Path("server"), fmt.Sprintf("former-%d-", now.Unix())); err != nil {
					return "", err
				}
			}
			err = errors.Join(err, Rename(d.Path("server", name), filepath.Join(aside, name)))
		}
	}
	return aside, err
}

// Endpoints tells commands on this host where its server listens.
type Endpoints struct {
	Etcd      string `json:"etcd"`
	ServerAPI string `json:"serverAPI"`
}

func (d Dir) endpoints() string { return d.Path("server", "endpoints.json") }

// Endpoints reads what the server recorded at its last start. The error wraps
// fs.ErrNotExist if no server has run here.
func (d Dir) Endpoints() (Endpoints, error) { return ReadJSON[Endpoints](d.endpoints()) }

// SetEndpoints records where the server listens.
func (d Dir) SetEndpoints(e Endpoints) error { return WriteJSON(d.endpoints(), e) }
