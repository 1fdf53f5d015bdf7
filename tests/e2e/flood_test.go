package e2e

import (
	"context"
	"crypto/rand"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/tests/harness"
)

// requireModestMemory looks at the most that the server's own process has had resident, mapped files included.
func requireModestMemory(t *testing.T, s *harness.Server) {
	t.Helper()
	match := regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindStringSubmatch(harness.ReadFile(t, fmt.Sprintf("/proc/%d/status", s.PID())))
	kibibytes, err := strconv.Atoi(match[1])
	require.NoError(t, err)
	t.Logf("server %s has had at most %d MiB", s.Name, kibibytes>>10)
	require.Less(t, kibibytes>>10, 512)
}

// updateALargeObject returns its last version.
func updateALargeObject(t *testing.T, through *harness.Server) *corev1.ConfigMap {
	configMaps := through.Kube(t).CoreV1().ConfigMaps("default")
	object, err := configMaps.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "large"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	data := make([]byte, 500<<10)
	for range 1500 {
		_, _ = rand.Read(data)
		object.BinaryData = map[string][]byte{"data": data}
		object, err = configMaps.Update(t.Context(), object, metav1.UpdateOptions{})
		require.NoError(t, err)
	}
	return object
}

func TestUpdatesOfALargeObjectTakeBoundedMemory(t *testing.T) {
	t.Parallel()
	a := harness.Start(t, harness.EtcdAndAPI).Servers[0]
	last := updateALargeObject(t, a)
	a.WaitBackedUp(t, "file://", a.PutKey(t, "after", "the updates"))
	requireModestMemory(t, a)
	require.NotContains(t, a.Log(), "after a gap")
	require.NotContains(t, a.Log(), "has been compacted", "the API server has lost a watch")
	harness.Eventually(t, "the log has five files", func(context.Context) error {
		files, err := filepath.Glob(a.Path(harness.FileMember + "/wal/*.wal"))
		return harness.Expect(len(files) == 5, "%v, %v", files, err)
	})

	a.Kill(t)
	a.Start(t)
	stored, err := a.Kube(t).CoreV1().ConfigMaps("default").Get(t.Context(), last.Name, metav1.GetOptions{})
	require.NoError(t, err)
	require.Equal(t, last.ResourceVersion, stored.ResourceVersion)
	requireModestMemory(t, a)
}

func TestAFloodOfEventsStopsOnlyEvents(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t)
	cluster.Flags = []string{fmt.Sprint("--etcd-arg=quota-backend-bytes=", 32<<20), "--etcd-snapshot-delta-period=1s"}
	cluster.Grow(t, harness.EtcdAndAPI)
	a := cluster.Servers[0]
	core := a.Kube(t).CoreV1()
	report := func(ctx context.Context) error {
		_, err := core.Events("default").Create(ctx, &corev1.Event{
			ObjectMeta: metav1.ObjectMeta{GenerateName: "flood-"}, InvolvedObject: corev1.ObjectReference{Namespace: "default"},
			Message: strings.Repeat("x", 100<<10),
		}, metav1.CreateOptions{})
		return err
	}
	var refused int
	for range 400 {
		if err := report(t.Context()); err != nil {
			require.ErrorContains(t, err, "Events are refused to leave room for other objects")
			refused++
		}
	}
	require.InDelta(t, 200, refused, 100)
	_, err := core.ConfigMaps("default").Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "other"}, BinaryData: map[string][]byte{"data": make([]byte, 500<<10)},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	harness.Eventually(t, "status says so", a.Exits(1, status, "Events are refused"))

	require.NoError(t, core.Events("default").DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	harness.Eventually(t, "all is well", a.Exits(0, status))
	require.NoError(t, report(t.Context()))
	require.NotContains(t, a.Log(), "NOSPACE")
}
