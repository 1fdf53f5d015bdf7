//go:build bench

package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

const (
	// probeInterval and probeTimeout are those of `app probe`.
	probeInterval, probeTimeout = 50 * time.Millisecond, time.Second
	// errorFree is how long no request must fail for an outage to be over.
	errorFree = 10 * time.Second
	// maxDeployments fit on the agent, which takes 110 Pods. Stock's API server takes a minute to stop, long after its controllers.
	maxDeployments = 100
)

// What is probed. All but the LoadBalancer are targets of `app probe`.
var (
	targetAPI, targetDNS, targetBalancer = "api", "dns", "balancer"
	targetService                        = "http://" + net.JoinHostPort(webIP, strconv.Itoa(webPort))
	targets                              = []string{targetAPI, targetService, targetBalancer, targetDNS}
)

// A probe is one request. It was answered if failure is empty.
type probe struct {
	began   time.Time
	failure string
}

// probers ask all targets, from a Pod on the agent and from outside the cluster.
type probers struct {
	site    *site
	stopped atomic.Bool

	mu      sync.Mutex
	outside []probe
}

func startProbers(t *testing.T, s *site) *probers {
	s.via.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: prober, labels: {app: prober}}, spec: {nodeName: %s, containers: [{name: c, image: %q, args: [probe, %q, %q, %q]}]}}`,
		s.agent.Name, appImage, targetAPI, targetService, targetDNS))
	harness.Eventually(t, "the prober runs", func(context.Context) error { return harness.Expect(len(s.hostsOf("app=prober")) == 1, "it does not") })
	p := &probers{site: s}
	var pending sync.WaitGroup
	t.Cleanup(pending.Wait)
	harness.Repeat(t, probeInterval, func(context.Context) error {
		if !p.stopped.Load() {
			pending.Go(p.askBalancer)
		}
		return nil
	})
	return p
}

func (p *probers) stop(t *testing.T) {
	p.stopped.Store(true)
	require.NoError(t, p.site.kube.CoreV1().Pods(metav1.NamespaceDefault).Delete(t.Context(), "prober", metav1.DeleteOptions{}))
}

// askBalancer picks one of the addresses that the LoadBalancer has at this moment.
func (p *probers) askBalancer() {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	result, err := probe{began: time.Now()}, errors.New("no address")
	if ips := p.site.addresses(); len(ips) > 0 {
		err = lab.Answers("http://"+net.JoinHostPort(ips[rand.N(len(ips))], strconv.Itoa(webPort)), "hello from web-")(ctx)
	}
	if err != nil {
		result.failure = err.Error()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.outside = append(p.outside, result)
}

// since returns the probes that began after a moment, by target and in order.
func (p *probers) since(ctx context.Context, from time.Time) (map[string][]probe, error) {
	log, err := p.site.kube.CoreV1().Pods(metav1.NamespaceDefault).GetLogs("prober", &corev1.PodLogOptions{SinceTime: &metav1.Time{Time: from}}).DoRaw(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	all := map[string][]probe{targetBalancer: slices.Clone(p.outside)}
	for line := range strings.Lines(string(log)) {
		if f := strings.SplitN(line, " ", 3); len(f) == 3 && strings.HasSuffix(line, "\n") {
			nanos, _ := strconv.ParseInt(f[0], 10, 64)
			all[f[1]] = append(all[f[1]], probe{time.Unix(0, nanos), strings.TrimPrefix(strings.TrimSpace(f[2]), "ok")})
		}
	}
	for target, probes := range all {
		all[target] = slices.DeleteFunc(probes, func(p probe) bool { return p.began.Before(from) })
		slices.SortFunc(all[target], func(a, b probe) int { return a.began.Compare(b.began) })
	}
	return all, err
}

// awaitQuiet waits until no probe has failed for errorFree.
func (p *probers) awaitQuiet(t *testing.T) {
	t.Helper()
	harness.Eventually(t, "no probe fails", func(ctx context.Context) error {
		time.Sleep(probeTimeout) // or the asking would be a load of its own
		from := time.Now().Add(-errorFree - 2*probeTimeout)
		all, err := p.since(ctx, from)
		for _, target := range targets {
			probes := all[target]
			if i := slices.IndexFunc(probes, func(p probe) bool { return p.failure != "" }); i >= 0 {
				return fmt.Errorf("%s: %s", target, probes[i].failure)
			}
			if len(probes) == 0 || probes[len(probes)-1].began.Sub(probes[0].began) < errorFree {
				return errors.Join(fmt.Errorf("%s has had only %d probes", target, len(probes)), err)
			}
		}
		return err
	})
}

// errorsEnd returns the time from a fault to the start of the last failed probe before a pause of errorFree, and the failures after that.
func errorsEnd(fault time.Time, probes []probe) (length time.Duration, later []probe) {
	for _, p := range probes {
		switch at := p.began.Sub(fault); {
		case p.failure == "":
		case at-length < errorFree:
			length = max(length, at)
		default:
			later = append(later, p)
		}
	}
	return length, later
}

func TestAnOutageEndsWithItsLastError(t *testing.T) {
	fault := time.Now()
	at := func(seconds int, failure string) probe {
		return probe{fault.Add(time.Duration(seconds) * time.Second), failure}
	}
	length, later := errorsEnd(fault, []probe{at(1, "lost"), at(2, ""), at(9, "lost"), at(12, "lost"), at(13, ""), at(30, "late"), at(31, "late")})
	require.Equal(t, 12*time.Second, length)
	require.Len(t, later, 2)
}

// longestScheduling makes one Deployment after another, until one has been made after done was closed.
// It returns the longest time from the first request for one until its Pod had a Node.
func (s *site) longestScheduling(ctx context.Context, done <-chan struct{}) (longest time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	for i, last := 0, false; !last && i < maxDeployments; i++ {
		select {
		case <-done:
			last = true
		default:
		}
		name, began, made := fmt.Sprint("new-", i), time.Now(), false
		for !slices.ContainsFunc(s.pods("app="+name), func(p *corev1.Pod) bool { return p.Spec.NodeName != "" }) {
			if ctx.Err() != nil {
				return 0, errors.Join(fmt.Errorf("the Pod of %s was never scheduled", name), err)
			}
			if !made {
				err = s.createIdle(ctx, name)
				made = err == nil || apierrors.IsAlreadyExists(err)
			}
			time.Sleep(10 * time.Millisecond)
		}
		longest = max(longest, time.Since(began))
		time.Sleep(100 * time.Millisecond)
	}
	return longest, nil
}

// createIdle makes a Deployment for the agent. Its Pod waits for a ConfigMap, and so takes no CPU from the trial.
func (s *site) createIdle(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	label := map[string]string{"app": name}
	missing := &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: "missing"}}
	_, err := s.kube.AppsV1().Deployments(metav1.NamespaceDefault).Create(ctx, &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: label}, Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: label},
			Spec: corev1.PodSpec{
				NodeSelector: map[string]string{corev1.LabelHostname: s.agent.Name},
				Volumes:      []corev1.Volume{{Name: "v", VolumeSource: corev1.VolumeSource{ConfigMap: missing}}},
				Containers:   []corev1.Container{{Name: "c", Image: appImage, VolumeMounts: []corev1.VolumeMount{{Name: "v", MountPath: "/v"}}}},
			},
		}},
	}, metav1.CreateOptions{})
	return err
}
