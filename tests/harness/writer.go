package harness

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// writeTimeout outlasts etcd's own, so that a lost proposal shows its real error.
const writeTimeout = 15 * time.Second

// A Write is one attempt to create a ConfigMap. It was acknowledged if Err is nil.
type Write struct {
	Name       string
	Start, End time.Time
	Err        error
}

// Writes is a record of attempts, in the order in which they ended.
type Writes []Write

// Put creates a ConfigMap under a new name, in a single attempt.
func Put(kube kubernetes.Interface) Write {
	ctx, cancel := context.WithTimeout(context.Background(), writeTimeout)
	defer cancel()
	w := Write{Name: "write-" + strings.ToLower(rand.Text()), Start: time.Now()}
	w.Err = kube.CoreV1().RESTClient().Post().Namespace(metav1.NamespaceDefault).Resource("configmaps").
		Body(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: w.Name}}).MaxRetries(0).Do(ctx).Error()
	w.End = time.Now()
	return w
}

// A Writer writes at a steady rate. A slow write does not hold up the next, so
// an outage shows in full.
type Writer struct {
	cancel  context.CancelFunc
	pending sync.WaitGroup

	mu     sync.Mutex
	writes Writes
}

// StartWriter writes through this server until Stop, or the end of the test.
func (s *Server) StartWriter(t testing.TB, perSecond int) *Writer {
	t.Helper()
	kube := s.Kube(t)
	ctx, cancel := context.WithCancel(t.Context())
	w := &Writer{cancel: cancel}
	w.pending.Go(func() {
		ticks := time.Tick(time.Second / time.Duration(perSecond))
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
				w.pending.Go(func() { w.record(Put(kube)) })
			}
		}
	})
	t.Cleanup(w.pending.Wait)
	return w
}

func (w *Writer) record(write Write) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.writes = append(w.writes, write)
}

func (w *Writer) sofar() Writes {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.SortedFunc(slices.Values(w.writes), func(a, b Write) int { return a.End.Compare(b.End) })
}

// WaitMore waits until n further writes have been acknowledged.
func (w *Writer) WaitMore(t testing.TB, n int) {
	t.Helper()
	before := len(w.sofar().Acknowledged())
	Eventually(t, fmt.Sprintf("%d more writes are acknowledged", n), func(context.Context) error {
		writes := w.sofar()
		got, failed := len(writes.Acknowledged())-before, writes.Failed()
		return Expect(got >= n, "%d, and %d failures, ending with %v", got, len(failed), failed[max(0, len(failed)-1):])
	})
}

// Stop waits for the writes in flight and returns the whole record.
func (w *Writer) Stop() Writes {
	w.cancel()
	w.pending.Wait()
	return w.sofar()
}

// Acknowledged returns the writes that succeeded.
func (ws Writes) Acknowledged() Writes {
	return slices.DeleteFunc(slices.Clone(ws), func(w Write) bool { return w.Err != nil })
}

// Failed returns the writes that ended in an error.
func (ws Writes) Failed() Writes {
	return slices.DeleteFunc(slices.Clone(ws), func(w Write) bool { return w.Err == nil })
}

// Slowest returns the longest time that a write took.
func (ws Writes) Slowest() (slowest time.Duration) {
	for _, w := range ws {
		slowest = max(slowest, w.End.Sub(w.Start))
	}
	return slowest
}

// LongestGap returns the longest time from one acknowledgement to the next.
func (ws Writes) LongestGap() (gap time.Duration) {
	acked := ws.Acknowledged()
	for i := 1; i < len(acked); i++ {
		gap = max(gap, acked[i].End.Sub(acked[i-1].End))
	}
	return gap
}

// RequireStored asserts that every acknowledged write reads back through this server.
func (s *Server) RequireStored(t testing.TB, writes ...Write) {
	t.Helper()
	acked := Writes(writes).Acknowledged()
	require.NotEmpty(t, acked, "no write was acknowledged: %v", writes)
	list, err := s.Kube(t).CoreV1().ConfigMaps(metav1.NamespaceDefault).List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	stored := map[string]bool{}
	for _, item := range list.Items {
		stored[item.Name] = true
	}
	lost := slices.DeleteFunc(acked, func(w Write) bool { return stored[w.Name] })
	require.Empty(t, lost, "acknowledged writes are missing through %s", s.Name)
}

// WaitServing waits until a write through this server succeeds.
func (s *Server) WaitServing(t testing.TB) {
	t.Helper()
	kube := s.Kube(t)
	Eventually(t, "a write through "+s.Name+" succeeds", func(context.Context) error { return Put(kube).Err })
}
