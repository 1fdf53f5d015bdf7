package roles

import (
	"context"
	"net"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcoordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/tools/record"

	"quorate.dev/quorate/pkg/availability/liveness"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/mirror"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/etcd/etcdtest"
)

const name = "kube-scheduler"

// leases holds one Lease, and refuses a write from a stale copy as an API server does.
type leases struct {
	typedcoordination.LeaseInterface
	mu      sync.Mutex
	stored  coordinationv1.Lease
	version int
}

func (l *leases) Get(context.Context, string, metav1.GetOptions) (*coordinationv1.Lease, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.version == 0 {
		return nil, apierrors.NewNotFound(coordinationv1.Resource("leases"), name)
	}
	return l.stored.DeepCopy(), nil
}

func (l *leases) Create(ctx context.Context, next *coordinationv1.Lease, _ metav1.CreateOptions) (*coordinationv1.Lease, error) {
	return l.Update(ctx, next, metav1.UpdateOptions{})
}

func (l *leases) Update(_ context.Context, next *coordinationv1.Lease, _ metav1.UpdateOptions) (*coordinationv1.Lease, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if next.ResourceVersion != l.stored.ResourceVersion {
		return nil, apierrors.NewConflict(coordinationv1.Resource("leases"), name, nil)
	}
	l.version++
	l.stored = *next.DeepCopy()
	l.stored.ResourceVersion = strconv.Itoa(l.version)
	return l.stored.DeepCopy(), nil
}

// A child runs client-go's election, as the real programs do.
type child struct {
	id            identity
	began, killed chan struct{}
	// stop stops its server's part, and waits for that.
	stop func()
}

func startChild(t *testing.T, v Values, node string) child {
	v.Node = node
	ctx, cancel := context.WithCancel(t.Context())
	ours, theirs := net.Pipe()
	c, done := child{began: make(chan struct{}), killed: make(chan struct{})}, make(chan struct{})
	c.stop = func() { cancel(); <-done }
	t.Cleanup(c.stop)
	go func() {
		defer close(done)
		New(v).attend(ctx, ours, func() { cancel(); _ = ours.Close(); close(c.killed) })
	}()
	standby, err := newStandby(name, theirs)
	require.NoError(t, err)
	client, err := standby.Leases()
	require.NoError(t, err)
	go leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta: metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceSystem}, Client: client, LockConfig: resourcelock.ResourceLockConfig{Identity: node},
		},
		LeaseDuration: 2 * time.Hour, RenewDeadline: time.Hour, RetryPeriod: retryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) { close(c.began) }, OnStoppedLeading: func() {}},
	})
	c.id = standby.id
	return c
}

func TestARoleMovesWithoutWaitingForItsLease(t *testing.T) {
	etcd, stored, events := etcdtest.Start(t), &leases{}, record.NewFakeRecorder(10)
	v := Values{
		Name: name, Etcd: etcd, Leases: stored, Events: events, Known: func() model.Roster { return model.Roster{} },
		Records: new(watched.Value[mirror.Copy]), Verdict: new(watched.Value[liveness.Verdict]), API: new(watched.Value[string]),
		HasQuorum: func() bool { return true }, IsOwnAPI: func(address string) bool { return address == "own" },
	}
	v.API.Set("own")
	reply, err := etcd.Get(t.Context(), "any")
	require.NoError(t, err)
	go mirror.Mirror{Etcd: etcd, Prefix: cluster.Prefix, Keep: claims.Has, Cluster: reply.Header.ClusterId, Into: v.Records, Changed: func() {}}.Run(t.Context())
	await := func(ch <-chan struct{}) {
		t.Helper()
		require.Eventually(t, func() bool { return watched.Closed(ch) }, leaseDuration-time.Second, time.Millisecond)
	}
	requireNamed := func(inLease identity, inRecord claim) {
		t.Helper()
		now, err := stored.Get(t.Context(), name, metav1.GetOptions{})
		require.NoError(t, err)
		require.Equal(t, inLease, lease(*now).holder())
		record, err := claims.At(name).Get(t.Context(), etcd)
		require.NoError(t, err)
		require.Equal(t, inRecord, record.Value)
	}
	requireBegins := func(c child) {
		t.Helper()
		await(c.began)
		requireNamed(c.id, claim{Holder: c.id})
	}

	a := startChild(t, v, "a")
	requireBegins(a)
	b := startChild(t, v, "b")
	a.stop()
	requireBegins(b)
	require.Empty(t, events.Events)

	c := startChild(t, v, "c")
	v.Verdict.Set(liveness.Verdict{Down: []string{"b"}})
	requireBegins(c)
	require.Contains(t, <-events.Events, "kube-scheduler moved from b to c")
	await(b.killed)
	b.stop()
	requireNamed(c.id, claim{Holder: c.id})

	// A candidate that knows only the Lease takes it.
	require.Eventually(t, func() bool {
		now, _ := stored.Get(t.Context(), name, metav1.GetOptions{})
		_, err := stored.Update(t.Context(), lease(*now).heldBy(upstreamOnB, time.Now()), metav1.UpdateOptions{})
		return err == nil
	}, leaseDuration, time.Millisecond)
	await(c.killed)
	c.stop()
	requireNamed(upstreamOnB, claim{Holder: c.id, Released: true})
}
