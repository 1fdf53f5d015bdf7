package kube

import (
	"bytes"
	"context"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	restwatch "k8s.io/client-go/rest/watch"
	"k8s.io/client-go/tools/cache"
)

// clientsOf returns clients of an API that has only these Nodes, and speaks only protobuf.
func clientsOf(t *testing.T, nodes ...*corev1.Node) (context.Context, *Clients) {
	var stream bytes.Buffer
	events := restwatch.NewEncoder(
		streaming.NewEncoder(protobuf.LengthDelimitedFramer.NewFrameWriter(&stream), protobuf.NewRawSerializer(scheme.Scheme, scheme.Scheme)),
		scheme.Codecs.EncoderForVersion(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), corev1.SchemeGroupVersion))
	for _, node := range nodes {
		require.NoError(t, events.Encode(&watch.Event{Type: watch.Added, Object: node}))
	}
	end := &corev1.Node{ObjectMeta: metav1.ObjectMeta{ResourceVersion: "2", Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"}}}
	require.NoError(t, events.Encode(&watch.Event{Type: watch.Bookmark, Object: end}))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if path.Base(r.URL.Path) != "nodes" || !strings.HasPrefix(r.Header.Get("Accept"), runtime.ContentTypeProtobuf) {
			w.WriteHeader(http.StatusNotAcceptable)
			return
		}
		w.Header().Set("Content-Type", runtime.ContentTypeProtobuf+";stream=watch")
		_, _ = w.Write(stream.Bytes())
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}))
	t.Cleanup(server.Close)
	clients, err := New(&rest.Config{Host: server.URL}, "a")
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	t.Cleanup(cancel)
	return ctx, clients
}

func nodeIn(name, zone string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: "1", Labels: map[string]string{"zone": zone}}}
}

func TestTheSharedNodesComeAsProtobuf(t *testing.T) {
	ctx, clients := clientsOf(t, nodeIn("a", "x"))
	clients.Nodes.OnChange(ctx, "test", func(_ string, node *corev1.Node) (*corev1.Node, error) { return node, nil })
	go func() { assert.NoError(t, clients.Run(ctx)) }()
	require.True(t, AwaitSync(ctx, clients.Nodes.Informer().HasSynced))
	require.Len(t, clients.AllNodes(), 1)
	require.Equal(t, nodeIn("a", "x").ObjectMeta, clients.AllNodes()[0].ObjectMeta)
}

func TestACacheFindsGroupsAndNames(t *testing.T) {
	a, b, c, d := nodeIn("a", "y"), nodeIn("b", "z"), nodeIn("c", "x"), nodeIn("d", "y")
	ctx, clients := clientsOf(t, d, c, b, a)
	nodes := Informer[*corev1.Node]{
		Client: clients.Watcher.CoreV1().RESTClient(), Resource: "nodes",
		Groups: func(n *corev1.Node) []string { return []string{n.Labels["zone"]} },
	}.Start(ctx, &corev1.Node{}, func() {})
	require.True(t, AwaitSync(ctx, nodes.Synced))
	require.Equal(t, []*corev1.Node{a, b, c, d}, nodes.All())
	require.Equal(t, []*corev1.Node{a, c, d}, nodes.In("x", "y", "x"))
	require.Empty(t, nodes.In("w"))
	require.True(t, nodes.Has(cache.ObjectName{Name: "b"}))
	require.False(t, nodes.Has(cache.ObjectName{Name: "e"}))
}
