package deadconns

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/pkg/apis/names"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/kube"
)

// followHosts clears the unanswered attempts to connect to a silent host's Pods. For two minutes the kernel would send
// their retries the same way, and also any new connection that happens to get the same port.
// Connections that are open stay, as the host may be back in a moment.
func (c *Closer) followHosts(ctx context.Context) {
	var news watched.Value[struct{}]
	nodes := kube.Informer[*corev1.Node]{
		Client: c.client.CoreV1().RESTClient(), Resource: "nodes", Trim: trim,
		Same: func(old, now *corev1.Node) bool { return isSilent(old) == isSilent(now) },
	}.Start(ctx, &corev1.Node{}, func() { news.Set(struct{}{}) })

	silent := func() (string, <-chan struct{}) {
		changed := news.Changed()
		return fmt.Sprint(silentRanges(nodes.All())), changed
	}
	run.While(ctx, silent, func(ctx context.Context, _ string) {
		if ranges := silentRanges(nodes.All()); len(ranges) > 0 {
			c.afterSilence(ctx, ranges)
		}
	})
}

func (c *Closer) afterSilence(ctx context.Context, ranges []netip.Prefix) {
	for range searches(ctx) {
		cleared, err := clearAttempts(ranges)
		if cleared > 0 {
			logrus.Infof("Cleared %d unanswered attempts to connect through a Service to a silent host", cleared)
		}
		if err != nil {
			c.cannotClearLog.Warnf("A few connections to Services may go to a silent host for two minutes more: %v", err)
		}
	}
}

func isSilent(node *corev1.Node) bool { return kube.HasTaint(node, names.TaintSilent) }

func trim(node *corev1.Node) *corev1.Node {
	kept := &corev1.Node{}
	kept.Name, kept.ResourceVersion = node.Name, node.ResourceVersion
	if isSilent(node) {
		kept.Spec, kept.Status.Addresses = node.Spec, node.Status.Addresses
	}
	return kept
}

// silentRanges returns the addresses that the Pods of silent hosts may have, in their own network or in their host's.
func silentRanges(nodes []*corev1.Node) (ranges []netip.Prefix) {
	for _, node := range nodes {
		if !isSilent(node) {
			continue
		}
		for _, cidr := range node.Spec.PodCIDRs {
			if prefix, err := netip.ParsePrefix(cidr); err == nil {
				ranges = append(ranges, prefix)
			}
		}
		for _, address := range node.Status.Addresses {
			if ip, err := netip.ParseAddr(address.Address); err == nil && address.Type == corev1.NodeInternalIP {
				ranges = append(ranges, netip.PrefixFrom(ip, ip.BitLen()))
			}
		}
	}
	return ranges
}
