package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"filippo.io/age"
	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

func TestDrillsFindADamagedBackup(t *testing.T) {
	t.Parallel()
	s3, cluster := harness.StartS3(t), harness.New(t)
	cluster.Flags = append(s3.Flags("drilled"), quickDeltas, "--etcd-snapshot-drill-interval=2s")
	cluster.Grow(t, harness.EtcdAndAPI)
	a := operator{cluster.Servers[0]}
	results := func(pattern string) harness.Check {
		return a.EtcdClusterShows(t, "{.status.drills[*].result}", pattern)
	}
	damageLastDelta := func(t *testing.T) {
		a.WaitBackedUp(t, inFolder, a.PutKey(t, "key", "value"))
		deltas, err := filepath.Glob(filepath.Join(a.Path(snapshotDir), "timelines", "*", "*.delta"))
		require.NoError(t, err)
		require.NoError(t, os.Truncate(deltas[len(deltas)-1], 50))
		harness.Eventually(t, "the status says so", a.Exits(1, status, "failed their restore drill", "cut short", "etcd-snapshot save"))
	}

	harness.Eventually(t, "both stores pass", results("^Passed Passed$"))
	a.await(t, "status", "Restore drill", "equal the live data")

	harness.Step(t, "damage is reported until a new snapshot goes round it", func(t *testing.T) {
		damageLastDelta(t)
		harness.Eventually(t, "only the folder fails", results("^Failed Passed$"))
		harness.Eventually(t, "the metric says so", a.HasMetric(t, fmt.Sprintf(`quorate_etcd_backup_drill_result{node="a",result="Failed",store="file://%s"} 1`, a.Path(snapshotDir))))
		a.do(t, "kubectl create configmap unrecorded")
		a.do(t, "etcd-snapshot save")
		harness.Eventually(t, "both stores pass", results("^Passed Passed$"))
		a.expect(t, 0, "history log cm/unrecorded", "cut short", "No history between", "in the gap")
		require.Empty(t, a.HistoryLog(t, "cm/unrecorded", "--from", "s3://"+harness.Bucket+"/drilled").Changes[0].Note)
	})

	harness.Step(t, "without the private key, the checksums are checked", func(t *testing.T) {
		key, err := age.GenerateX25519Identity()
		require.NoError(t, err)
		identity := filepath.Join(t.TempDir(), "key.txt")
		harness.WriteFile(t, identity, key.String())
		// This key was on the server once, for a restore.
		gone := filepath.Join(t.TempDir(), "gone.txt")
		harness.WriteFile(t, gone, key.String())
		a.Flags = append(a.Flags, "--etcd-snapshot-encrypt-to", key.Recipient().String(), "--etcd-snapshot-identity", gone)
		a.Restart(t)
		require.NoError(t, os.Remove(gone))
		a.do(t, "etcd-snapshot save")
		harness.Eventually(t, "both stores pass in part", results("^Partial Partial$"))
		a.await(t, "status", "the private key is not on this server")
		a.expect(t, 1, "history show cm/unrecorded", "--etcd-snapshot-identity")
		a.expect(t, 0, "history show cm/unrecorded --identity "+identity, "name: unrecorded")
		damageLastDelta(t)
	})
}
