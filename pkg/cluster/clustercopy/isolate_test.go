package clustercopy

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"

	"quorate.dev/quorate/pkg/etcd/offline"
)

func databaseOf(t *testing.T, keys map[string]string) *offline.DB {
	t.Helper()
	path := filepath.Join(t.TempDir(), "db")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	require.NoError(t, offline.Create(path, 1))
	db, err := offline.Open(path)
	require.NoError(t, err)
	t.Cleanup(db.Close)
	for key, value := range keys {
		require.NoError(t, db.Add(key, []byte(value), 0))
	}
	return db
}

func storedVolume(t *testing.T, policy corev1.PersistentVolumeReclaimPolicy) string {
	t.Helper()
	value, err := runtime.Encode(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), &corev1.PersistentVolume{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolume"}, ObjectMeta: metav1.ObjectMeta{Name: "disk"},
		Spec: corev1.PersistentVolumeSpec{PersistentVolumeReclaimPolicy: policy, StorageClassName: "disks"},
	})
	require.NoError(t, err)
	return string(value)
}

func TestACopyCanNeitherDetachNorDeleteTheSourcesStorage(t *testing.T) {
	const snapshot = "/registry/snapshot.storage.k8s.io/volumesnapshotcontents/nightly"
	content := func(policy string) string {
		return `{"apiVersion":"snapshot.storage.k8s.io/v1","kind":"VolumeSnapshotContent","spec":{"deletionPolicy":"` + policy + `","size":9007199254740993}}` + "\n"
	}
	db := databaseOf(t, map[string]string{
		"/registry/persistentvolumes/deleted":   storedVolume(t, corev1.PersistentVolumeReclaimDelete),
		"/registry/persistentvolumes/recycled":  storedVolume(t, corev1.PersistentVolumeReclaimRecycle),
		"/registry/persistentvolumes/encrypted": "k8s:enc:aescbc:v1:own:...",
		snapshot:                                content("Delete"),
		"/registry/volumeattachments/csi-1":     "attached",
		"/registry/pods/shop/db-0":              "running",
		"/registry/podtemplates/shop/db":        "kept",
		"/quorate/vip/10.0.0.100":               "{}",
		"/quorate/server-details/a":             `{"hosts": ["a.example.com", "10.0.0.101", "10.0.0.100"]}`,
		string(Record):                          `{"sourceAddresses": ["10.0.0.99"]}`,
	})
	require.NoError(t, Isolate(db))

	for key, want := range map[string]string{
		"/registry/persistentvolumes/deleted":  storedVolume(t, corev1.PersistentVolumeReclaimRetain),
		"/registry/persistentvolumes/recycled": storedVolume(t, corev1.PersistentVolumeReclaimRetain),
		snapshot:                               content("Retain"),
		"/registry/podtemplates/shop/db":       "kept",
		"/registry/volumeattachments/csi-1":    "",
		"/registry/pods/shop/db-0":             "",
		"/quorate/vip/10.0.0.100":              "",
	} {
		value, err := db.Get(key)
		require.NoError(t, err)
		require.Equal(t, want, string(value), key)
	}
	state, err := Record.Read(db)
	require.NoError(t, err)
	require.Equal(t, State{
		Held: true, Encrypted: []Object{{"persistentvolumes", "encrypted"}},
		SourceAddresses: []netip.Addr{netip.MustParseAddr("10.0.0.99"), netip.MustParseAddr("10.0.0.100"), netip.MustParseAddr("10.0.0.101")},
	}, state)
}

func TestAVolumeThatCannotBeRetainedStopsTheCopy(t *testing.T) {
	require.ErrorContains(t, Isolate(databaseOf(t, map[string]string{"/registry/persistentvolumes/odd": "garbage"})), "persistentvolumes/odd")
}
