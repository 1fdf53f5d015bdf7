// Package externalip puts --node-external-ip on a Node that has a kubelet.
//
// A kubelet overwrites its Node's addresses, unless it is told that a cloud provider sets them. But then it
// registers with a taint that only such a provider may remove. So it registers as usual, and is then started
// again with that setting, and this package sets the addresses.
package externalip

import (
	"context"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"

	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/kube"
)

const (
	retryInterval = 2 * time.Second
	checkInterval = time.Minute
)

// Addresses returns what a Node shows for a host.
func Addresses(name string, internal, external []netip.Addr) (addresses []corev1.NodeAddress) {
	for _, ip := range internal {
		addresses = append(addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: ip.String()})
	}
	for _, ip := range external {
		addresses = append(addresses, corev1.NodeAddress{Type: corev1.NodeExternalIP, Address: ip.String()})
	}
	return append(addresses, corev1.NodeAddress{Type: corev1.NodeHostName, Address: name})
}

// A Controller keeps one Node's addresses.
type Controller struct {
	Nodes     typedcore.NodeInterface
	Name      string
	Addresses []corev1.NodeAddress
	// Registering is set while the kubelet has to make the Node. As with any kubelet, that is once in a run.
	Registering watched.Value[bool]

	registered bool
}

// Run keeps the addresses until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	var trouble logging.Once
	for began := time.Now(); ; {
		settled, err := c.reconcile(ctx)
		if err != nil && ctx.Err() == nil && time.Since(began) > checkInterval {
			trouble.Warnf("Cannot put --node-external-ip on Node %s: %v", c.Name, err)
		}
		pause := retryInterval
		if settled {
			pause = checkInterval
		}
		if !watched.Pause(ctx, pause, nil) {
			return
		}
	}
}

// reconcile reports whether it found the addresses right. After a write, the kubelet that registered may still undo it.
func (c *Controller) reconcile(ctx context.Context) (settled bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	node, err := c.Nodes.Get(ctx, c.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		c.Registering.Set(!c.registered)
		return c.registered, nil
	} else if err != nil {
		return false, err
	}
	c.registered = true
	c.Registering.Set(false)
	if slices.Equal(node.Status.Addresses, c.Addresses) {
		return true, nil
	}
	node.Status.Addresses = c.Addresses
	_, err = c.Nodes.UpdateStatus(ctx, node, metav1.UpdateOptions{})
	return false, err
}
