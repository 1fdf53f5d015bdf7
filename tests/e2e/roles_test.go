package e2e

import (
	"context"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"quorate.dev/quorate/tests/harness"
)

// Times are only logged. That no Lease was waited out shows in the causes that the servers give.
func TestTheControllerManagerAndTheSchedulerMoveAtOnce(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, harness.Full, harness.Full, harness.Full)
	a, b, c := cluster.Three()
	const worker = "worker"
	_, err := a.Kube(t).CoreV1().Nodes().Create(t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: worker, Labels: map[string]string{worker: "true"}},
		Status:     corev1.NodeStatus{Allocatable: corev1.ResourceList{corev1.ResourcePods: resource.MustParse("100")}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	pod := corev1.PodSpec{
		Containers:   []corev1.Container{{Name: "main", Image: "none"}},
		NodeSelector: map[string]string{worker: "true"}, Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
	}
	schedules := func(t *testing.T, via *harness.Server, name string, since time.Time) {
		kube, labels := via.Kube(t), map[string]string{"app": name}
		harness.Eventually(t, "a Deployment is created", func(ctx context.Context) error {
			_, err := kube.AppsV1().Deployments("default").Create(ctx, &appsv1.Deployment{
				ObjectMeta: metav1.ObjectMeta{GenerateName: name},
				Spec: appsv1.DeploymentSpec{
					Selector: &metav1.LabelSelector{MatchLabels: labels},
					Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: pod},
				},
			}, metav1.CreateOptions{})
			return err
		})
		harness.Eventually(t, "its Pod is scheduled", func(ctx context.Context) error {
			pods, err := kube.CoreV1().Pods("default").List(ctx, metav1.ListOptions{LabelSelector: "app=" + name, FieldSelector: "spec.nodeName=" + worker})
			return harness.Expect(err == nil && len(pods.Items) > 0, "no such Pod: %v", err)
		})
		t.Logf("A Pod was scheduled after %s", time.Since(since))
	}
	active := func(t *testing.T, via *harness.Server, program string) (*harness.Server, string) {
		lease, err := via.Kube(t).CoordinationV1().Leases(metav1.NamespaceSystem).Get(t.Context(), program, metav1.GetOptions{})
		require.NoError(t, err)
		holder := *lease.Spec.HolderIdentity
		i := slices.IndexFunc(cluster.Servers, func(s *harness.Server) bool { return strings.HasPrefix(holder, s.Name+"_") })
		require.GreaterOrEqual(t, i, 0, "the holder %q names no server", holder)
		return cluster.Servers[i], holder
	}
	requireMoved := func(t *testing.T, from *harness.Server, program, cause string) {
		to, _ := active(t, cluster.Except(from)[0], program)
		require.NotEqual(t, from.Name, to.Name)
		lines := to.WaitLog(t, program+" becomes active")
		require.Contains(t, lines[len(lines)-1], cause)
	}
	schedules(t, a, "first", time.Now())
	_, firstScheduler := active(t, a, harness.Scheduler)

	harness.Step(t, "at a planned stop", func(t *testing.T) {
		for _, s := range []*harness.Server{b, c} {
			s.WaitLog(t, harness.ControllerManager+" stands by")
			s.WaitLog(t, harness.Scheduler+" stands by")
		}
		began := time.Now()
		a.Stop(t)
		t.Logf("The server stopped after %s", time.Since(began))
		schedules(t, b, "stop", began)
		for _, program := range []string{harness.ControllerManager, harness.Scheduler} {
			to, _ := active(t, b, program)
			require.NotContains(t, to.Log(), "Lease has expired")
		}
		a.Start(t)
	})

	harness.Step(t, "the one before can no longer write, through any server", func(t *testing.T) {
		_, present := active(t, a, harness.Scheduler)
		for _, s := range cluster.Servers {
			as := func(holder string) *kubernetes.Clientset {
				config := s.RESTConfig(t)
				config.Host += "/quorate-role/" + harness.Scheduler + "/" + holder
				config.Impersonate = rest.ImpersonationConfig{UserName: "system:kube-scheduler"}
				return kubernetes.NewForConfigOrDie(config)
			}
			unscheduled := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: s.Name}, Spec: pod}
			unscheduled.Spec.SchedulerName = "none"
			_, err := s.Kube(t).CoreV1().Pods("default").Create(t.Context(), unscheduled, metav1.CreateOptions{})
			require.NoError(t, err)
			binding := &corev1.Binding{ObjectMeta: unscheduled.ObjectMeta, Target: corev1.ObjectReference{Name: worker}}
			before, now := as(firstScheduler).CoreV1().Pods("default"), as(present).CoreV1().Pods("default")
			require.ErrorContains(t, before.Bind(t.Context(), binding, metav1.CreateOptions{}), "no longer has the role")
			require.ErrorContains(t, before.Delete(t.Context(), s.Name, metav1.DeleteOptions{}), "no longer has the role")
			require.NoError(t, now.Bind(t.Context(), binding, metav1.CreateOptions{}))
		}
	})

	harness.Step(t, "when the program alone is frozen", func(t *testing.T) {
		s, _ := active(t, a, harness.Scheduler)
		frozen := s.WaitChild(t, harness.Scheduler)
		require.NoError(t, frozen.Signal(syscall.SIGSTOP))
		schedules(t, a, "frozen", time.Now())
		harness.Eventually(t, "it is killed", frozen.Gone)
		require.NotEqual(t, frozen.PID, s.WaitChild(t, harness.Scheduler).PID)
	})

	harness.Step(t, "at a crash", func(t *testing.T) {
		s, _ := active(t, a, harness.ControllerManager)
		began := time.Now()
		s.Kill(t)
		schedules(t, cluster.Except(s)[0], "crash", began)
		requireMoved(t, s, harness.ControllerManager, "server does not answer")
	})
}
