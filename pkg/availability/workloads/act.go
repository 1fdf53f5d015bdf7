package workloads

import (
	"context"
	"fmt"

	"github.com/dustin/go-humanize/english"
	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/pkg/apis/names"
	"quorate.dev/quorate/pkg/kube"
)

// The reasons of the Events about a Node.
const (
	ReasonSilent   = "HostSilent"
	ReasonKept     = "PodsKept"
	ReasonReplaced = "PodsReplaced"
	ReasonBack     = "HostBack"
)

// carryOut keeps the taint on for as long as a Pod may be marked, so that any later leader knows to undo that.
func (c *Controller) carryOut(ctx context.Context, node string, plan Plan) error {
	switch plan.Stage {
	case TrafficMoved:
		changed, err := c.setStage(ctx, node, plan.Stage)
		if changed {
			c.tell(node, ReasonSilent, "does not answer two other hosts, so its Pods leave their Services, and it leaves the LoadBalancers")
		}
		if err == nil {
			_, err = setReady(ctx, c.Kube, node, false)
		}
		return err
	case PodsReplaced:
		return c.replacePods(ctx, node)
	}
	if plan.Ready {
		if _, err := setReady(ctx, c.Kube, node, true); err != nil {
			return err
		}
	}
	changed, err := c.setStage(ctx, node, Untouched)
	if changed {
		c.tell(node, ReasonBack, "is alive, and takes traffic and Pods again")
	}
	return err
}

func (c *Controller) replacePods(ctx context.Context, node string) error {
	fresh, err := c.Kube.CoreV1().Nodes().Get(ctx, node, metav1.GetOptions{})
	if err != nil || StageOf(fresh) != TrafficMoved { // only once, and never after the host has come back
		return kube.IgnoreNotFound(err)
	}
	// A status that the kubelet sent last may have arrived after the first marks.
	if _, err := setReady(ctx, c.Kube, node, false); err != nil {
		return err
	}
	count, err := replace(ctx, c.Kube, node)
	if count > 0 {
		c.tell(node, ReasonReplaced, "has been silent for %s, so %s will be started elsewhere; its other Pods keep Kubernetes's timers",
			ReplaceAfter, english.Plural(count, "stateless Pod", ""))
	}
	if err == nil {
		_, err = c.setStage(ctx, node, PodsReplaced)
	}
	return err
}

func (c *Controller) setStage(ctx context.Context, node string, stage Stage) (changed bool, err error) {
	taint := corev1.Taint{Key: names.TaintSilent, Value: string(stage), Effect: corev1.TaintEffectNoSchedule}
	_, changed, err = kube.SetTaint(ctx, c.Kube, node, taint, stage != Untouched)
	return changed, kube.IgnoreNotFound(err)
}

func (c *Controller) tell(node, reason, format string, args ...any) {
	message := "Host " + node + " " + fmt.Sprintf(format, args...)
	logrus.Info(message)
	c.Event(node, reason, message)
}
