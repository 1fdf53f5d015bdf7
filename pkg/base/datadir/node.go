package datadir

// NodeCert names one of the certificates of a host that runs Pods.
type NodeCert string

// A node's certificates. They share one key.
const (
	KubeletClient  NodeCert = "client-kubelet"
	KubeletServing NodeCert = "serving-kubelet"
	KubeProxy      NodeCert = "client-kube-proxy"
	Flannel        NodeCert = "client-flannel"
)

// NodeCerts lists them all.
var NodeCerts = []NodeCert{KubeletClient, KubeletServing, KubeProxy, Flannel}

// Agent joins elem to the folder of the part that runs Pods.
func (d Dir) Agent(elem ...string) string { return d.Path(append([]string{"agent"}, elem...)...) }

// NodeCert locates one of the node's certificates.
func (d Dir) NodeCert(name NodeCert) KeyPair {
	return KeyPair{Cert: d.Agent(string(name) + ".crt"), Key: d.Agent("node.key")}
}

// NodeCA is the node's copy of a CA's certificate.
func (d Dir) NodeCA(name CAName) string { return d.Agent(string(name) + ".crt") }

// Manifests is the folder of files that a server keeps applied.
func (d Dir) Manifests() string { return d.Path("server", "manifests") }

// EncryptionConfig is the API server's configuration for encrypting Secrets.
func (d Dir) EncryptionConfig() string { return d.Path("server", "cred", "encryption-config.json") }

// EncryptionKey is the key with which it does so.
func (d Dir) EncryptionKey() string { return d.Path("server", "cred", "encryption.key") }

// Static is the folder whose files a HelmChart can name.
func (d Dir) Static() string { return d.Path("server", "static") }

// Storage is the default folder for local volumes.
func (d Dir) Storage() string { return d.Path("storage") }

// CrictlConfig is the file that points crictl at this host's runtime.
func (d Dir) CrictlConfig() string { return d.Agent("etc", "crictl.yaml") }
