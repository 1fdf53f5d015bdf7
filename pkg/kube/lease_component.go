package kube

import (
	"context"
	"math"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

// LeaseValues describes a Lease in kube-system. Destroy needs only the name.
type LeaseValues struct {
	Name, Holder string
	// Label, set to "true", says what kind of Lease it is.
	Label    string
	Duration time.Duration
}

// Lease returns a Lease that each Deploy renews.
func Lease(clients *Clients, v LeaseValues) Component { return lease{clients, v} }

type lease struct {
	kube *Clients
	LeaseValues
}

func (l lease) Deploy(ctx context.Context) error {
	seconds := int32(min(max(1, l.Duration.Seconds()), math.MaxInt32))
	return l.kube.RenewLease(ctx, &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: l.Name, Namespace: metav1.NamespaceSystem, Labels: map[string]string{l.Label: "true"}},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &l.Holder, LeaseDurationSeconds: &seconds},
	})
}

func (l lease) Destroy(ctx context.Context) error {
	return IgnoreNotFound(l.kube.CoordinationV1().Leases(metav1.NamespaceSystem).Delete(ctx, l.Name, metav1.DeleteOptions{}))
}

func (l lease) OnMissing(ctx context.Context, missing func()) {
	l.kube.OnMissing(ctx, coordinationv1.SchemeGroupVersion.WithKind("Lease"), cache.NewObjectName(metav1.NamespaceSystem, l.Name), missing)
}
