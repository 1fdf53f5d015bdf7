// Package metricsapi answers metrics.k8s.io, for `kubectl top` and the HorizontalPodAutoscaler.
//
// Every server reads all kubelets, and answers its own API server through a socket. So the
// API is there whenever an API server is, and needs neither a Pod nor a route to one.
package metricsapi

import (
	"io"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metrics "k8s.io/metrics/pkg/apis/metrics/v1beta1"
)

// A container's start counts as a sample if it is neither too recent to give a fair rate, nor too long ago to give the present one.
const minAge, maxAge = 10 * time.Second, time.Minute

// A subject is a container. The zero value is the node itself.
type subject struct{ namespace, pod, container string }

type sample struct {
	at, started time.Time
	cpuSeconds  float64
	memory      int64
}

// A series is a subject's last two samples. before is zero if it has had only one since it started.
type series struct{ before, now sample }

// A history is what one kubelet has said.
type history map[subject]series

// parse reads a kubelet's /metrics/resource.
func parse(r io.Reader) (map[subject]sample, error) {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(r)
	if err != nil {
		return nil, err
	}
	samples := map[subject]sample{}
	each := func(name string, take func(*sample, *dto.Metric)) {
		for _, m := range families[name].GetMetric() {
			labels := map[string]string{}
			for _, l := range m.GetLabel() {
				labels[l.GetName()] = l.GetValue()
			}
			who := subject{labels["namespace"], labels["pod"], labels["container"]}
			s := samples[who]
			take(&s, m)
			samples[who] = s
		}
	}
	for _, kind := range []string{"node", "container"} {
		each(kind+"_cpu_usage_seconds_total", func(s *sample, m *dto.Metric) {
			s.cpuSeconds, s.at = m.GetCounter().GetValue(), time.UnixMilli(m.GetTimestampMs())
		})
		each(kind+"_memory_working_set_bytes", func(s *sample, m *dto.Metric) { s.memory = int64(m.GetGauge().GetValue()) })
	}
	each("container_start_time_seconds", func(s *sample, m *dto.Metric) { s.started = time.UnixMilli(int64(m.GetGauge().GetValue() * 1000)) })
	return samples, nil
}

// with returns the history after another reading. No rate spans a restart.
func (h history) with(samples map[subject]sample) history {
	next := make(history, len(samples))
	for who, now := range samples {
		last, age := h[who], now.at.Sub(now.started)
		same := !last.now.at.IsZero() && last.now.started.Equal(now.started) && last.now.cpuSeconds <= now.cpuSeconds
		switch {
		case same && now.at.Equal(last.now.at): // the kubelet has not measured again
			next[who] = last
		case same && now.at.After(last.now.at):
			next[who] = series{last.now, now}
		case age >= minAge && age <= maxAge:
			next[who] = series{sample{at: now.started}, now}
		default:
			next[who] = series{now: now}
		}
	}
	return next
}

// usage is nil until there are two samples.
func (s series) usage() (corev1.ResourceList, metav1.Duration) {
	if s.before.at.IsZero() || s.now.memory <= 0 {
		return nil, metav1.Duration{}
	}
	window := s.now.at.Sub(s.before.at)
	cores := (s.now.cpuSeconds - s.before.cpuSeconds) / window.Seconds()
	return corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewScaledQuantity(int64(cores*1e9), resource.Nano),
		corev1.ResourceMemory: *resource.NewQuantity(s.now.memory, resource.BinarySI),
	}, metav1.Duration{Duration: window}
}

func (h history) ofNode(node *corev1.Node) (m metrics.NodeMetrics, ok bool) {
	own := h[subject{}]
	m.ObjectMeta, m.Timestamp = metaOf(node.ObjectMeta), metav1.NewTime(own.now.at)
	m.Usage, m.Window = own.usage()
	return m, m.Usage != nil
}

// ofPod has nothing while a running container lacks a figure: an autoscaler would take the rest for the whole.
func (h history) ofPod(pod *corev1.Pod) (m metrics.PodMetrics, ok bool) {
	m.ObjectMeta = metaOf(pod.ObjectMeta)
	for _, statuses := range [][]corev1.ContainerStatus{pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses, pod.Status.EphemeralContainerStatuses} {
		for _, c := range statuses {
			if c.State.Running == nil {
				continue
			}
			own := h[subject{pod.Namespace, pod.Name, c.Name}]
			usage, window := own.usage()
			if usage == nil {
				return m, false
			}
			if m.Containers == nil || own.now.at.Before(m.Timestamp.Time) {
				m.Timestamp, m.Window = metav1.NewTime(own.now.at), window
			}
			m.Containers = append(m.Containers, metrics.ContainerMetrics{Name: c.Name, Usage: usage})
		}
	}
	return m, m.Containers != nil
}

func metaOf(m metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: m.Name, Namespace: m.Namespace, Labels: m.Labels, CreationTimestamp: m.CreationTimestamp}
}
