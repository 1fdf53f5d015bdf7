package takeover

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/kubernetes/scheme"

	helm "quorate.dev/quorate/pkg/apis/helm/v1"
	"quorate.dev/quorate/pkg/apis/names"
	"quorate.dev/quorate/pkg/etcd/offline"
	"quorate.dev/quorate/pkg/kube/objects"
	"quorate.dev/quorate/pkg/pki/token"
	"quorate.dev/quorate/pkg/recovery/k3s"
	"quorate.dev/quorate/pkg/recovery/k3s/datastore"
)

// The keys of some kinds.
const (
	nodesPrefix    = objects.Root + "minions/"
	servicesPrefix = objects.Root + "services/specs/"
	secretsPrefix  = objects.Root + "secrets/"
	podsPrefix     = objects.Root + "pods/"
	volumesPrefix  = objects.Root + "persistentvolumes/"
	chartsPrefix   = objects.Root + "helm.cattle.io/helmcharts/"
	configsPrefix  = objects.Root + "helm.cattle.io/helmchartconfigs/"
)

// A survey is what a takeover needs to know of K3s's data.
type survey struct {
	bootstrap  k3s.Bootstrap
	encryption k3s.Encryption

	objects int
	nodes   []*corev1.Node
	volumes []*corev1.PersistentVolume
	charts  []*helm.HelmChart
	// apiIP and dnsIPs are those of the Services kubernetes and kube-dns.
	apiIP  string
	dnsIPs []string
	// apiServers are the addresses of those that ran.
	apiServers []string
	// passwords holds the hashes by Node name, and names those in the serving certificate.
	passwords map[string]string
	names     []string
	// These list objects: Secrets under no known key, bootstrap tokens, Pods with a RuntimeClass.
	unreadable, joinTokens, withRuntime []string
}

func decode[T any, P interface {
	*T
	runtime.Object
}](key datastore.Key) (P, error) {
	object := P(new(T))
	if _, _, err := scheme.Codecs.UniversalDeserializer().Decode(key.Value, nil, object); err != nil { // whose text may quote a Secret
		return nil, damaged(key)
	}
	return object, nil
}

func damaged(key datastore.Key) error {
	return fmt.Errorf("K3s's key %s is damaged; delete that object with kubectl, or use another server's data", key.Name)
}

// takeSurvey opens the cluster's keys with a token. onDisk is the server's encryption-config.json, if any.
func takeSurvey(store *datastore.Store, token string, onDisk []byte) (s *survey, err error) {
	records := map[string][]byte{}
	if err := store.Each(func(key datastore.Key) error {
		if strings.HasPrefix(key.Name, k3s.BootstrapPrefix) {
			records[key.Name] = key.Value
		}
		return nil
	}); err != nil {
		return nil, err
	}
	s = &survey{passwords: map[string]string{}}
	if s.bootstrap, err = k3s.OpenBootstrap(records, token); err != nil {
		return nil, err
	}
	if s.encryption, err = s.bootstrap.Encryption(onDisk); err != nil {
		return nil, err
	}
	return s, store.Each(s.note)
}

func (s *survey) note(key datastore.Key) (err error) {
	if _, isObject := objects.ParseKey(key.Name); isObject {
		s.objects++
	}
	name := key.Name[strings.LastIndex(key.Name, "/")+1:]
	var readable bool
	if key.Value, readable = s.encryption.Decrypt(key.Value); !readable {
		s.unreadable = append(s.unreadable, strings.TrimPrefix(key.Name, objects.Root))
		return nil
	}
	switch has := func(prefix string) bool { return strings.HasPrefix(key.Name, prefix) }; {
	case has(nodesPrefix):
		node, err := decode[corev1.Node](key)
		s.nodes = append(s.nodes, node)
		return err
	case has(volumesPrefix):
		volume, err := decode[corev1.PersistentVolume](key)
		s.volumes = append(s.volumes, volume)
		return err
	case has(chartsPrefix):
		chart := new(helm.HelmChart)
		if s.charts = append(s.charts, chart); json.Unmarshal(key.Value, chart) != nil {
			return damaged(key)
		}
	case has(offline.EndpointsPrefix):
		s.apiServers = append(s.apiServers, name)
	case key.Name == servicesPrefix+"default/kubernetes", key.Name == servicesPrefix+"kube-system/kube-dns":
		service, err := decode[corev1.Service](key)
		if err != nil {
			return err
		} else if name == "kubernetes" {
			s.apiIP = service.Spec.ClusterIP
		} else {
			s.dnsIPs = service.Spec.ClusterIPs
		}
	case has(secretsPrefix + "kube-system/"):
		return s.noteSecret(name, key)
	case has(podsPrefix):
		pod, err := decode[corev1.Pod](key)
		if err == nil && pod.Spec.RuntimeClassName != nil {
			s.withRuntime = append(s.withRuntime, pod.Namespace+"/"+pod.Name)
		}
		return err
	}
	return nil
}

func (s *survey) noteSecret(name string, key datastore.Key) error {
	secret, err := decode[corev1.Secret](key)
	if err != nil {
		return err
	}
	hash := string(bytes.TrimSpace(secret.Data["hash"]))
	if node, is := strings.CutSuffix(name, ".node-password.k3s"); is && token.IsK3sHash(hash) {
		s.passwords[node] = hash
	} else if secret.Type == corev1.SecretTypeBootstrapToken {
		s.joinTokens = append(s.joinTokens, name)
	} else if name == "k3s-serving" {
		for _, key := range slices.Sorted(maps.Keys(secret.Annotations)) {
			if strings.HasPrefix(key, "listener.cattle.io/cn-") {
				s.names = append(s.names, strings.ToLower(secret.Annotations[key]))
			}
		}
	}
	return nil
}

func isServer(node *corev1.Node) bool {
	return slices.ContainsFunc([]string{names.LabelEtcd, names.LabelControlPlane, "node-role.kubernetes.io/master"},
		func(label string) bool { return metav1.HasLabel(node.ObjectMeta, label) })
}

func (s *survey) servers() []*corev1.Node {
	return slices.DeleteFunc(slices.Clone(s.nodes), func(n *corev1.Node) bool { return !isServer(n) })
}

func (s *survey) node(name string) *corev1.Node {
	if i := slices.IndexFunc(s.nodes, func(n *corev1.Node) bool { return n.Name == name }); i >= 0 {
		return s.nodes[i]
	}
	return nil
}

func addressesOf(node *corev1.Node, types ...corev1.NodeAddressType) (addresses []string) {
	for _, a := range node.Status.Addresses {
		if slices.Contains(types, a.Type) {
			addresses = append(addresses, a.Address)
		}
	}
	return addresses
}

// extraNames returns the names in K3s's certificate that are no Node's, and that quorate's has not anyway.
func (s *survey) extraNames() []string {
	return slices.DeleteFunc(slices.Clone(s.names), func(name string) bool {
		ip, err := netip.ParseAddr(name)
		return name == s.apiIP || name == "localhost" || name == "kubernetes" || strings.HasPrefix(name, "kubernetes.default") ||
			err == nil && !ip.IsGlobalUnicast() || err != nil && len(validation.IsDNS1123Subdomain(strings.TrimPrefix(name, "*."))) > 0 ||
			slices.ContainsFunc(s.nodes, func(n *corev1.Node) bool {
				return n.Name == name || slices.Contains(addressesOf(n, corev1.NodeInternalIP), name)
			})
	})
}

// minors returns the oldest and the newest version of Kubernetes on the servers, or without their Nodes, the newest on the agents. Both are zero if there is none.
func (s *survey) minors() (oldest, newest uint) {
	var servers []uint
	for _, node := range s.nodes {
		if v, err := utilversion.ParseGeneric(node.Status.NodeInfo.KubeletVersion); err == nil {
			if newest = max(newest, v.Minor()); isServer(node) {
				servers = append(servers, v.Minor())
			}
		}
	}
	return slices.Min(append(servers, newest)), newest
}

// recordedArgs returns the arguments that K3s has noted on a server's Node: the named one's, or else any's.
func (s *survey) recordedArgs(name string) (node string, args []string) {
	if servers := s.servers(); len(servers) > 0 {
		chosen := cmp.Or(s.node(name), servers[0])
		if json.Unmarshal([]byte(chosen.Annotations["k3s.io/node-args"]), &args) == nil && len(args) > 0 {
			return chosen.Name, args[1:]
		}
	}
	return "", nil
}
