package metricsapi

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestRatesSpanNoRestart(t *testing.T) {
	running := corev1.ContainerStatus{Name: "c", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "n", Name: "p"}, Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{running}}}
	var h history
	for _, step := range []struct {
		why              string
		started, at, cpu int
		want             string
	}{
		{"one sample gives no rate", 0, 1000, 50, ""},
		{"two do", 0, 1010, 55, "500m"},
		{"the same sample again changes nothing", 0, 1010, 55, "500m"},
		{"a restart begins afresh, even with a higher count", 1018, 1020, 60, ""},
		{"a young container's start is a sample", 1030, 1050, 5, "250m"},
	} {
		samples, err := parse(strings.NewReader(fmt.Sprintf(`# TYPE container_cpu_usage_seconds_total counter
container_cpu_usage_seconds_total%[1]s %[2]d %[3]d000
# TYPE container_memory_working_set_bytes gauge
container_memory_working_set_bytes%[1]s 1048576 %[3]d000
# TYPE container_start_time_seconds gauge
container_start_time_seconds%[1]s %[4]d
`, `{container="c",namespace="n",pod="p"}`, step.cpu, step.at, step.started)))
		require.NoError(t, err)
		h = h.with(samples)
		m, ok := h.ofPod(pod)
		require.Equal(t, step.want != "", ok, step.why)
		if ok {
			require.Equal(t, step.want+" 1Mi", fmt.Sprint(m.Containers[0].Usage.Cpu(), " ", m.Containers[0].Usage.Memory()), step.why)
		}
	}
	running.Name = "sidecar"
	pod.Status.InitContainerStatuses = []corev1.ContainerStatus{running}
	_, ok := h.ofPod(pod)
	require.False(t, ok, "a Pod has figures for all its containers, or none")
}
