package apiservice

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	fakecore "k8s.io/client-go/kubernetes/typed/core/v1/fake"
	fakediscovery "k8s.io/client-go/kubernetes/typed/discovery/v1/fake"
	clienttesting "k8s.io/client-go/testing"

	"quorate.dev/quorate/pkg/availability/liveness"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/model"
)

const ipA, ipB, ipC, front, keys = "192.0.2.1", "192.0.2.2", "192.0.2.3", "203.0.113.1", "/registry/masterleases/"

func server(node, host, advertised string) model.Server {
	return model.Server{Node: node, API: host + ":6443", ServiceKey: keys + advertised, Failover: true}
}

func TestWhichAddressesGo(t *testing.T) {
	a, b, c := server("a", ipA, ipA), server("b", ipB, ipB), server("c", ipC, ipC)
	frontA, frontB := server("a", ipA, front), server("b", ipB, front)
	earlierB, byHand := model.Server{Node: "b", API: ipB + ":6443"}, model.Server{Node: "a", API: ipA + ":6443", Failover: true}
	type (
		servers = []model.Server
		words   = []string
	)
	for name, test := range map[string]struct {
		servers            servers
		down, listed, want words
	}{
		"a dead server's":                      {servers{a, b, c}, words{"a"}, words{ipA, ipB, ipC}, words{"a"}},
		"two at once":                          {servers{a, b, c}, words{"a", "b"}, words{ipA, ipB, ipC}, words{"a", "b"}},
		"none that has left by itself":         {servers{a, b, c}, words{"a"}, words{ipB, ipC}, nil},
		"never the last":                       {servers{a, b, c}, words{"a", "b"}, words{ipA, ipB}, nil},
		"none that a live server shares":       {servers{frontA, frontB, c}, words{"a"}, words{front, ipC}, nil},
		"one that only dead servers share":     {servers{frontA, frontB, c}, words{"a", "b"}, words{front, ipC}, words{"a", "b"}},
		"none that the operator has put there": {servers{byHand, b}, words{"a"}, words{ipA, ipB}, nil},
		"none of an earlier release":           {servers{a, earlierB}, words{"b"}, words{ipA, ipB}, nil},
		"none that such a server may share":    {servers{frontA, earlierB, c}, words{"a"}, words{front, ipC}, nil},
		"a host's own, beside such a server":   {servers{a, earlierB}, words{"a"}, words{ipA, ipB}, words{"a"}},
	} {
		var got words
		for _, s := range toDrop(unserved(test.servers, test.down), test.listed) {
			got = append(got, s.Node)
		}
		require.Equal(t, test.want, got, name)
	}
}

// A rig is a Service of three servers. It notes all writes and Events in order.
type rig struct {
	Service
	clientv3.KV
	api     *clienttesting.Fake
	objects clienttesting.ObjectTracker
	changed func()
	log     []string
	refuse  atomic.Bool
}

func newRig(t *testing.T) *rig {
	r := &rig{api: &clienttesting.Fake{}, objects: clienttesting.NewObjectTracker(scheme.Scheme, scheme.Codecs.UniversalDecoder())}
	r.api.AddReactor("*", "*", clienttesting.ObjectReaction(r.objects))
	r.api.PrependReactor("update", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		r.log = append(r.log, action.GetResource().Resource)
		return false, nil, nil
	})
	r.Service = Service{
		Etcd: r, Slices: &fakediscovery.FakeDiscoveryV1{Fake: r.api}, Endpoints: &fakecore.FakeCoreV1{Fake: r.api},
		Verdict: &watched.Value[liveness.Verdict]{},
		Known: func() model.Roster {
			return model.Roster{Servers: []model.Server{server("a", ipA, ipA), server("b", ipB, ipB), server("c", ipC, ipC)}}
		},
		Watch: func(_ context.Context, changed func()) { r.changed = changed },
		Event: func(node, _, _ string) { r.log = append(r.log, "Event on "+node) },
	}
	meta := metav1.ObjectMeta{Namespace: "default", Name: "kubernetes"}
	//nolint:staticcheck // API servers still write Endpoints
	require.NoError(t, r.objects.Add(&corev1.Endpoints{ObjectMeta: meta, Subsets: []corev1.EndpointSubset{{Addresses: []corev1.EndpointAddress{{IP: ipA}, {IP: ipB}, {IP: ipC}}}}}))
	require.NoError(t, r.objects.Add(fullSlice()))
	return r
}

func fullSlice() *discoveryv1.EndpointSlice {
	return &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "kubernetes"},
		Endpoints:  []discoveryv1.Endpoint{{Addresses: []string{ipA}}, {Addresses: []string{ipB}}, {Addresses: []string{ipC}}},
	}
}

func (r *rig) Delete(_ context.Context, key string, _ ...clientv3.OpOption) (*clientv3.DeleteResponse, error) {
	if r.refuse.Load() {
		return nil, errors.New("etcd has no leader yet")
	}
	r.log = append(r.log, key)
	return &clientv3.DeleteResponse{}, nil
}

func (r *rig) requireListed(t *testing.T, want ...string) {
	t.Helper()
	slice, err := r.Slices.EndpointSlices("default").Get(t.Context(), "kubernetes", metav1.GetOptions{})
	require.NoError(t, err)
	endpoints, err := r.Endpoints.Endpoints("default").Get(t.Context(), "kubernetes", metav1.GetOptions{})
	require.NoError(t, err)
	var inSlice, inEndpoints []string
	for _, e := range slice.Endpoints {
		inSlice = append(inSlice, e.Addresses...)
	}
	for _, a := range endpoints.Subsets[0].Addresses {
		inEndpoints = append(inEndpoints, a.IP)
	}
	require.Equal(t, want, inSlice)
	require.Equal(t, want, inEndpoints)
}

func TestTheLeaderKeepsADeadServerOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		var leading sync.WaitGroup
		t.Cleanup(leading.Wait)
		leading.Go(func() { r.Lead(t.Context()) })
		time.Sleep(time.Minute)
		synctest.Wait()
		require.Empty(t, r.api.Actions(), "nothing is asked while all is well")

		r.refuse.Store(true)
		r.Verdict.Set(liveness.Verdict{Down: []string{"b"}})
		synctest.Wait()
		r.refuse.Store(false)
		time.Sleep(retryPause)
		synctest.Wait()
		r.requireListed(t, ipA, ipC)
		require.Equal(t, []string{keys + ipB, "endpoints", "endpointslices", "Event on b"}, r.log)

		r.log = nil
		time.Sleep(time.Hour)
		synctest.Wait()
		require.Empty(t, r.log)

		// An API server writes back what it had read before.
		require.NoError(t, r.objects.Update(discoveryv1.SchemeGroupVersion.WithResource("endpointslices"), fullSlice(), "default"))
		r.changed()
		synctest.Wait()
		r.requireListed(t, ipA, ipC)
	})
}

func TestAServerLeavesBeforeItStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, began := newRig(t), time.Now()
		r.Leave(t.Context(), "a")
		r.Leave(t.Context(), "b")
		require.Equal(t, 2*proxyTime, time.Since(began))
		r.Leave(t.Context(), "c")
		require.Equal(t, 2*proxyTime, time.Since(began), "the last one stays, and need not wait")
		r.requireListed(t, ipC)
		require.Equal(t, []string{keys + ipA, "endpoints", "endpointslices", keys + ipB, "endpoints", "endpointslices"}, r.log)
	})
}
