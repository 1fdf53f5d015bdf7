package pods

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

// withVolume is a StatefulSet on a claim of the default class. It mounts a subPath, which is the harder to trace to its volume.
func withVolume(name string, args ...string) string {
	return fmt.Sprintf(`---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: %[1]s}
spec:
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec:
      containers: [{name: c, image: %q, args: [%s], volumeMounts: [{name: data, mountPath: /data, subPath: inner}]}]
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
`, name, appImage, strings.Join(args, ","))
}

func TestAVolumeCostsNeitherEtcdNorTheBackups(t *testing.T) {
	t.Parallel()
	n := lab.NewNetwork(t, false)
	n.AddWithDisks(t, "1700M", harness.Full)
	a := n.Servers[0]
	a.Pods, a.Flags = true, []string{"--etcd-snapshot-schedule-cron=@every 10s", "--etcd-snapshot-retention=100"}
	buildImage(t).place(t, a)
	a.Start(t)
	a.Apply(t, withVolume("quiet")+withVolume("old"))
	quiet := waitRunning(t, a, "app=quiet", 1)[a.Name]
	waitRunning(t, a, "app=old", 1)
	remove := func(t *testing.T, name string) {
		a.Quorate(t, "kubectl", "delete", "statefulset/"+name, "pvc/data-"+name+"-0", "--wait=false")
	}
	remove(t, "old")
	harness.Eventually(t, "a deleted volume is kept", a.Exits(0, []string{"volume", "list"}, "default/data-old-0"))
	var backups []string
	harness.Eventually(t, "there are spans that could be given up", func(context.Context) error {
		backups, _ = filepath.Glob(a.Path("server/db/snapshots/etcd-snapshot-*"))
		return harness.Expect(len(backups) > 1, "%q", backups)
	})
	freeMiB := func(t *testing.T) int64 {
		var disk syscall.Statfs_t
		require.NoError(t, syscall.Statfs(a.DataDir, &disk))
		return int64(disk.Bavail) * disk.Bsize >> 20
	}
	requireUnharmed := func(t *testing.T) {
		t.Logf("%d MiB are free", freeMiB(t))
		require.NotContains(t, a.Log(), "Giving up the oldest")
		for _, path := range backups {
			require.FileExists(t, path)
		}
	}
	const taints = "[{.spec.taints[*].key}]"
	writer := a.StartWriter(t, 20)

	harness.Step(t, "a Pod that keeps writing is stopped, and no other", func(t *testing.T) {
		a.Apply(t, withVolume("greedy", "fill"))
		harness.Eventually(t, "the status names its volume", a.Exits(1, []string{"status"}, "default_data-greedy-0 was filling etcd's disk"))
		harness.Eventually(t, "its next Pod waits", a.Shows("pod/greedy-0", "{.status.conditions[*].reason}", "Unschedulable"))
		require.Regexp(t, "(?s)as its disk needs the room.*is filling etcd's disk", a.Log(), "the deleted volume goes first")
		require.NoError(t, a.Shows("pod/quiet-0", "{.metadata.uid} {.status.containerStatuses[0].restartCount}", string(quiet.UID)+" 0")(t.Context()))
		a.WaitBackedUp(t, "file://", a.PutKey(t, "key", "backed up"))
		requireUnharmed(t)
	})
	harness.Step(t, "deleting the volume ends that", func(t *testing.T) {
		remove(t, "greedy")
		harness.Eventually(t, "the Node takes Pods", a.Shows("node/"+a.Name, taints, "[]"))
		harness.Eventually(t, "the status is healthy", a.Exits(0, []string{"status"}))
	})
	harness.Step(t, "etcd outlasts a Pod that takes all at once", func(t *testing.T) {
		a.Apply(t, withVolume("sudden", "grab"))
		harness.Eventually(t, "the status names its volume", a.Exits(1, []string{"status"}, "default_data-sudden-0 was filling etcd's disk"))
		harness.Eventually(t, "etcd gets room that was set aside", func(context.Context) error {
			return harness.Expect(freeMiB(t) >= 16, "%d MiB are free", freeMiB(t))
		})
		writer.WaitMore(t, 20)
		requireUnharmed(t)
	})
	writes := writer.Stop()
	require.Empty(t, writes.Failed())
	a.RequireStored(t, writes...)
}
