package kube

import (
	"context"
	"math"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

// RenewLease makes a Lease look like want, renewed now, creating it if need be.
func (c *Clients) RenewLease(ctx context.Context, want *coordinationv1.Lease) error {
	leases := c.CoordinationV1().Leases(want.Namespace)
	want = want.DeepCopy()
	want.Spec.RenewTime = new(metav1.NowMicro())
	old, err := leases.Get(ctx, want.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = leases.Create(ctx, want, metav1.CreateOptions{})
	} else if err == nil {
		want.ResourceVersion = old.ResourceVersion
		_, err = leases.Update(ctx, want, metav1.UpdateOptions{})
	}
	return err
}

// LeaseValues describes a Lease in kube-system. Destroy needs only the name.
type LeaseValues struct {
	Name, Holder string
	// Label, set to "true", says what kind of Lease it is.
	Label    string
	Duration time.Duration
}

// Lease returns the client for one Lease.
func Lease(clients *Clients, v LeaseValues) LeaseClient { return LeaseClient{clients, v} }

// A LeaseClient writes and watches one Lease.
type LeaseClient struct {
	kube *Clients
	LeaseValues
}

// Deploy renews it, and creates it if need be.
func (l LeaseClient) Deploy(ctx context.Context) error {
	seconds := int32(min(max(1, l.Duration.Seconds()), math.MaxInt32))
	return l.kube.RenewLease(ctx, &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: l.Name, Namespace: metav1.NamespaceSystem, Labels: map[string]string{l.Label: "true"}},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &l.Holder, LeaseDurationSeconds: &seconds},
	})
}

// Destroy deletes it. One that is already gone is no error.
func (l LeaseClient) Destroy(ctx context.Context) error {
	return IgnoreNotFound(l.kube.CoordinationV1().Leases(metav1.NamespaceSystem).Delete(ctx, l.Name, metav1.DeleteOptions{}))
}

// OnMissing calls missing whenever it is found not to exist, until ctx ends.
func (l LeaseClient) OnMissing(ctx context.Context, missing func()) {
	l.kube.OnMissing(ctx, coordinationv1.SchemeGroupVersion.WithKind("Lease"), cache.NewObjectName(metav1.NamespaceSystem, l.Name), missing)
}
