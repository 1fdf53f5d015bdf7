package kube

import (
	"context"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
