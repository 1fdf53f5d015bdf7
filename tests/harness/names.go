package harness

// The names that operators' scripts rely on. They are spelled out here, not
// imported, so that renaming one in the product fails a test.
const (
	LabelEtcd         = "node-role.kubernetes.io/etcd"
	LabelControlPlane = "node-role.kubernetes.io/control-plane"

	AnnotationRemove              = "etcd.k3s.cattle.io/remove"
	AnnotationMemberName          = "etcd.k3s.cattle.io/node-name"
	AnnotationMemberAddress       = "etcd.k3s.cattle.io/node-address"
	AnnotationRemovedName         = "etcd.k3s.cattle.io/removed-node-name"
	AnnotationRemovedNameOriginal = "etcd.k3s.io/removed-node-name"

	Finalizer        = "wrangler.cattle.io/managed-etcd-controller"
	TaintNoAgent     = "quorate.dev/no-agent"
	ConditionRemoved = "EtcdMemberRemoved"
	ConditionVoter   = "EtcdIsVoter"
)

// Reasons of ConditionRemoved and of the Events that go with it.
const (
	ReasonRemoved         = "Removed"
	ReasonWouldLoseQuorum = "WouldLoseQuorum"
	ReasonLastVoter       = "LastVoter"
	ReasonInvalidValue    = "InvalidValue"
	ReasonNotAnEtcdNode   = "NotAnEtcdNode"
)

// The taint of a host that has fallen silent, and the reasons of the Events about it.
const (
	TaintSilent        = "quorate.dev/silent"
	ReasonHostSilent   = "HostSilent"
	ReasonPodsReplaced = "PodsReplaced"
	ReasonHostBack     = "HostBack"
)

// A server's ports.
const (
	APIPort    uint16 = 6443
	ServerPort uint16 = 9345
	EtcdPort   uint16 = 2379
	PeerPort   uint16 = 2380
)

// Files inside a data dir.
const (
	FileToken        = "server/token"
	FileAgentToken   = "server/agent-token"
	FileKubeconfig   = "server/cred/admin.kubeconfig"
	FileServerCA     = "server/tls/server-ca.crt"
	FileEtcdCA       = "server/tls/etcd/server-ca.crt"
	FileEtcdCert     = "server/tls/etcd/client.crt"
	FileEtcdKey      = "server/tls/etcd/client.key"
	FileMetricsToken = "server/metrics-token"
	FileMember       = "server/db/etcd/member"
	FileTombstone    = "server/db/etcd/tombstone"
)

// The names of a server's children.
const (
	APIServer         = "kube-apiserver"
	ControllerManager = "kube-controller-manager"
	Scheduler         = "kube-scheduler"
	Kubelet           = "kubelet"
)

// Phrases in a server's log.
const (
	LogRemoved     = "was removed from etcd"
	LogUnreachable = "cannot reach"
	LogFailpoint   = "killed at failpoint"
	LogNotPinned   = "not pinned"
	LogAPIExited   = APIServer + " exited"
	LogNoBackup    = "Cannot back up"
)

// BootstrapKey is where etcd holds the sealed CA keys.
const BootstrapKey = "/quorate/bootstrap"
