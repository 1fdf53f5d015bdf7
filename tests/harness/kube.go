package harness

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/jsonpath"
)

// RESTConfig returns the server's admin kubeconfig, without a client-side rate limit.
func (s *Server) RESTConfig(t testing.TB) *rest.Config {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", s.Path(FileKubeconfig))
	require.NoError(t, err)
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	if s.Enter != nil { // its kubeconfig names its own loopback address
		config.Host = s.URL(APIPort)
	}
	return config
}

// Kube returns an administrator's client that talks to this server.
func (s *Server) Kube(t testing.TB) *kubernetes.Clientset {
	t.Helper()
	kube, err := kubernetes.NewForConfig(s.RESTConfig(t))
	require.NoError(t, err)
	return kube
}

// Metadata is a change to a Node. A nil value deletes its key.
type Metadata struct {
	Labels      map[string]*string `json:"labels,omitempty"`
	Annotations map[string]*string `json:"annotations,omitempty"`
}

// Apply makes the change in one update.
func (m Metadata) Apply(ctx context.Context, kube kubernetes.Interface, node string, options metav1.PatchOptions) error {
	patch, err := json.Marshal(map[string]Metadata{"metadata": m})
	if err == nil {
		_, err = kube.CoreV1().Nodes().Patch(ctx, node, types.MergePatchType, patch, options)
	}
	return err
}

// PatchNode changes a Node through this server. It waits for the Node, as a server is ready before it has registered one.
func (s *Server) PatchNode(t testing.TB, node string, change Metadata) {
	t.Helper()
	s.WaitNode(t, node)
	require.NoError(t, change.Apply(t.Context(), s.Kube(t), node, metav1.PatchOptions{}))
}

// SetRemove sets a Node's remove annotation through this server.
func (s *Server) SetRemove(t testing.TB, node, value string) {
	t.Helper()
	s.PatchNode(t, node, Metadata{Annotations: map[string]*string{AnnotationRemove: &value}})
}

// NodeIs returns a Check that a Node, read through this server, passes all checks.
func (s *Server) NodeIs(t testing.TB, name string, checks ...NodeCheck) Check {
	t.Helper()
	nodes := s.Kube(t).CoreV1().Nodes()
	return func(ctx context.Context) error {
		node, err := nodes.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return all(checks...)(node)
	}
}

// WaitNode waits until a Node, read through this server, passes all checks.
func (s *Server) WaitNode(t testing.TB, name string, checks ...NodeCheck) {
	t.Helper()
	Eventually(t, "Node "+name+" is as expected", s.NodeIs(t, name, checks...))
}

// NodeIsGone returns a Check that there is no Node of this name.
func (s *Server) NodeIsGone(t testing.TB, name string) Check {
	t.Helper()
	exists := s.NodeIs(t, name, func(n *corev1.Node) error {
		return fmt.Errorf("the Node, made at %s, with the finalizers %v", n.CreationTimestamp, n.Finalizers)
	})
	return func(ctx context.Context) error {
		if err := exists(ctx); !apierrors.IsNotFound(err) {
			return err
		}
		return nil
	}
}

// DeleteNode deletes a Node through this server once it is registered, and waits until the deletion has finished.
func (s *Server) DeleteNode(t testing.TB, name string) {
	t.Helper()
	s.WaitNode(t, name)
	require.NoError(t, s.Kube(t).CoreV1().Nodes().Delete(t.Context(), name, metav1.DeleteOptions{}))
	Eventually(t, "Node "+name+" is gone", s.NodeIsGone(t, name))
}

// HasEvents returns a Check that a Node has had exactly want Events of this type
// and reason. Repeats that Kubernetes folded into one Event count each.
func (s *Server) HasEvents(t testing.TB, node, eventType, reason string, want int32) Check {
	t.Helper()
	events := s.Kube(t).CoreV1().Events(metav1.NamespaceDefault)
	return func(ctx context.Context) error {
		list, err := events.List(ctx, metav1.ListOptions{FieldSelector: "involvedObject.kind=Node,involvedObject.name=" + node})
		if err != nil {
			return err
		}
		var got int32
		var seen []string
		for _, e := range list.Items {
			count := max(1, e.Count)
			if e.Series != nil {
				count = e.Series.Count
			}
			if e.Type == eventType && e.Reason == reason {
				got += count
			}
			seen = append(seen, fmt.Sprintf("%s %s x%d", e.Type, e.Reason, count))
		}
		return Expect(got == want, "the Events %q, not %d of %s %s", seen, want, eventType, reason)
	}
}

// WaitLeaseRenewed waits until a Lease in kube-system is renewed, and returns its holder.
func (s *Server) WaitLeaseRenewed(t testing.TB, name string) (holder string) {
	t.Helper()
	leases := s.Kube(t).CoordinationV1().Leases(metav1.NamespaceSystem)
	var first *metav1.MicroTime
	Eventually(t, "Lease "+name+" is renewed", func(ctx context.Context) error {
		lease, err := leases.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if lease.Spec.HolderIdentity == nil || *lease.Spec.HolderIdentity == "" {
			return errors.New("no holder")
		}
		if holder = *lease.Spec.HolderIdentity; first == nil {
			first = lease.Spec.RenewTime
		}
		return Expect(!first.Equal(lease.Spec.RenewTime), "%s last renewed it at %v", holder, first)
	})
	return holder
}

// EtcdClusterShows returns a Check that a JSONPath of EtcdCluster, read through this server, matches a pattern.
func (s *Server) EtcdClusterShows(t testing.TB, path, pattern string) Check {
	t.Helper()
	client := s.Kube(t).RESTClient()
	return func(ctx context.Context) error {
		query := jsonpath.New("").AllowMissingKeys(true) // good for one use
		var object map[string]any
		var got strings.Builder
		data, err := client.Get().AbsPath("/apis/quorate.dev/v1alpha1/etcdclusters/default").DoRaw(ctx)
		if err == nil {
			err = errors.Join(json.Unmarshal(data, &object), query.Parse(path), query.Execute(&got, object))
		}
		return cmp.Or(err, Expect(regexp.MustCompile(pattern).MatchString(got.String()), "%s is %q", path, &got))
	}
}

// ConditionIs returns a Check that a condition of EtcdCluster, as "STATUS REASON MESSAGE", matches a pattern.
func (s *Server) ConditionIs(t testing.TB, kind, pattern string) Check {
	t.Helper()
	return s.EtcdClusterShows(t, `{range .status.conditions[?(@.type=="`+kind+`")]}{.status} {.reason} {.message}{end}`, pattern)
}

// Declare merges JSON into EtcdCluster's spec through this server.
func (s *Server) Declare(t testing.TB, spec string) {
	t.Helper()
	s.Quorate(t, "kubectl", "patch", "etcdcluster/default", "--type=merge", "-p", `{"spec":`+spec+`}`)
}

// SpecIsMet returns a Check that EtcdCluster's status answers its latest spec, and shows nothing left to do.
func (s *Server) SpecIsMet(t testing.TB) Check {
	t.Helper()
	return func(ctx context.Context) error {
		r, err := s.Try(ctx, "kubectl", "wait", "etcdcluster/default", "--for=condition=Progressing=false", "--timeout=2s")
		if err == nil && r.Code != 0 {
			err = cmp.Or(s.ConditionIs(t, "Progressing", "^False")(ctx), errors.New(r.Stderr))
		}
		return err
	}
}
