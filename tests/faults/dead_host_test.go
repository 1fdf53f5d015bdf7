package faults

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	applycoordination "k8s.io/client-go/applyconfigurations/coordination/v1"
	"k8s.io/client-go/kubernetes"

	"quorate.dev/quorate/tests/harness"
)

// workerPrefix and a server's name make that of its worker.
const workerPrefix = "worker-"

var isUntainted = harness.Tainted(harness.TaintSilent, false)

// addWorkers gives each host a second Node, as if it had a kubelet. The Node of a server without one is never tainted.
func (w *world) addWorkers() {
	for _, s := range w.Servers {
		_, err := w.kube[s].CoreV1().Nodes().Create(w.t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: workerPrefix + s.Name}, Status: corev1.NodeStatus{
			Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: s.IP.String()}},
			DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: 10250}},
			Conditions:      []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		}}, metav1.CreateOptions{})
		require.NoError(w.t, err)
	}
	turn := 0
	harness.Repeat(w.t, 100*time.Millisecond, func(ctx context.Context) error {
		turn++
		return w.judge.watchTaints(ctx, w.kube[w.Servers[turn%len(w.Servers)]])
	})
}

// watchTaints holds, for two seconds, the promise that a host whose kernel answers is alive.
func (j *judge) watchTaints(ctx context.Context, kube *kubernetes.Clientset) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	j.mu.Lock()
	histories := j.histories // of this round, as what is seen may be older than the next
	j.mu.Unlock()
	stream, err := kube.CoreV1().Nodes().Watch(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for event := range stream.ResultChan() {
		if node, ok := event.Object.(*corev1.Node); ok && isUntainted(node) != nil {
			j.mu.Lock()
			host := strings.TrimPrefix(node.Name, workerPrefix)
			if h := histories[host]; (h == nil || !h.silent) && !j.of(host).silent {
				j.blame("Node %s was tainted as silent, and its kernel has answered all along", node.Name)
			}
			j.mu.Unlock()
		}
	}
	return nil
}

// noTaintIsLeft is for when all hosts are on. It renews the Lease of a Node that is still tainted, as its kubelet would.
func (w *world) noTaintIsLeft(nodes []corev1.Node) (err error) {
	for _, node := range nodes {
		if left := isUntainted(&node); left != nil {
			lease := applycoordination.Lease(node.Name, corev1.NamespaceNodeLease).WithSpec(applycoordination.LeaseSpec().WithRenewTime(metav1.NowMicro()))
			err = errors.Join(err, fmt.Errorf("Node %s: %w", node.Name, left), w.ask(func(ctx context.Context, kube *kubernetes.Clientset) error {
				_, err := kube.CoordinationV1().Leases(corev1.NamespaceNodeLease).Apply(ctx, lease, metav1.ApplyOptions{FieldManager: "test"})
				return err
			}))
		}
	}
	return err
}

func (w *world) powerOff(s *harness.Server) {
	w.judge.note(s, func(h *history) { h.ailing, h.silent = true, true })
	w.down[s], w.off[s] = true, true
	w.PowerOff(w.t, s)
}

// deadHost begins a round, as its promises are for a cluster with no other fault. It ends with the cluster healed.
var deadHost = []action{
	on("cut the power under writes", hasQuorumWithout, func(w *world, s *harness.Server) bool {
		if w.random.IntN(2) == 0 {
			s.MakeLeader(w.t)
		}
		survivors, end := w.Except(s), make(chan struct{})
		// Servers judge only a host that they have heard, which takes them a moment after a start.
		const before, after = 3 * time.Second, time.Second
		outcomes := make([]error, len(survivors))
		var writing sync.WaitGroup
		stop := sync.OnceFunc(func() { close(end); writing.Wait() })
		defer stop()
		for i, via := range survivors {
			name := fmt.Sprintf("once-%x", w.random.Uint64())
			writing.Go(func() {
				if err := writeOnceEach(w.t.Context(), w.kube[via], name, end); err != nil {
					outcomes[i] = fmt.Errorf("through %s: %w", via.Name, err)
				}
			})
		}
		time.Sleep(before)
		w.powerOff(s)
		survivors[0].WaitNode(w.t, workerPrefix+s.Name, harness.Tainted(harness.TaintSilent, true))
		time.Sleep(after)
		stop()
		require.NoError(w.t, errors.Join(outcomes...), "%s lost its power", s.Name)
		require.NoError(w.t, w.heal())
		return true
	}),
}

// writeOnceEach creates, patches and deletes until end is closed, with writes that show if they happen twice. None may fail.
func writeOnceEach(ctx context.Context, kube *kubernetes.Clientset, label string, end <-chan struct{}) error {
	client := kube.CoreV1().RESTClient()
	const namespace, resource = metav1.NamespaceDefault, "configmaps"
	for {
		ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
		var made, patched corev1.ConfigMap
		// A second copy would make another object, fail the patch's test, or find nothing to delete.
		err := client.Post().Namespace(namespace).Resource(resource).MaxRetries(0).
			Body(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: label, Labels: map[string]string{label: "new"}}}).Do(ctx).Into(&made)
		if err == nil {
			err = client.Patch(types.JSONPatchType).Namespace(namespace).Resource(resource).Name(made.Name).MaxRetries(0).
				Body(fmt.Appendf(nil, `[{"op": "test", "path": "/metadata/labels/%[1]s", "value": "new"}, {"op": "replace", "path": "/metadata/labels/%[1]s", "value": "patched"}]`, label)).
				Do(ctx).Into(&patched)
		}
		if err == nil {
			err = client.Delete().Namespace(namespace).Resource(resource).Name(made.Name).MaxRetries(0).Do(ctx).Error()
		}
		if cancel(); err != nil {
			return err
		}
		select {
		case <-end:
			return noneIsLeft(kube, label)
		case <-time.After(10 * time.Millisecond): // the pace of the load
		}
	}
}

func noneIsLeft(kube *kubernetes.Clientset, label string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	left, err := kube.CoreV1().ConfigMaps(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{LabelSelector: label})
	if err != nil {
		return err
	}
	return harness.Expect(len(left.Items) == 0, "a create has happened twice: %v", left.Items)
}
