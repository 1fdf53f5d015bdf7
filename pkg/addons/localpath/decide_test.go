package localpath

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/trash"
)

func nodeNamed(name, hostname string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: hostname}}}
}

func volumeAt(name, path string) *corev1.PersistentVolume {
	v := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}}
	v.Spec.Local = &corev1.LocalVolumeSource{Path: path}
	return v
}

func TestPlan(t *testing.T) {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "data", UID: "1", Annotations: map[string]string{"folder": "../../etc"}}}
	host, err := HostOf("a", `{"nodePathMap": [{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": ["/other"]}, {"node": "a", "paths": ["/disk/"]}]}`, "", "/default")
	require.NoError(t, err)
	plan := func(parameters map[string]string, nodes ...*corev1.Node) (*corev1.PersistentVolume, error) {
		volume, _, err := host.Plan(claim, &storagev1.StorageClass{Parameters: parameters}, nodes, []*corev1.PersistentVolume{volumeAt("other", "/disk/taken/inner")})
		return volume, err
	}
	volume, err := plan(nil, nodeNamed("a", "a"))
	require.NoError(t, err)
	require.Equal(t, "/disk/pvc-1_shop_data", volume.Spec.Local.Path)

	for refusal, parameters := range map[string]map[string]string{
		"not one of Node a's paths": {"nodePath": "/etc"},
		"not a folder below":        {"pathPattern": "{{.PVC.Annotations.folder}}"},
		"overlaps volume other":     {"pathPattern": "taken"},
		"kept for other volumes":    {"pathPattern": ".deleted"},
	} {
		_, err := plan(parameters, nodeNamed("a", "a"))
		require.ErrorContains(t, err, refusal)
	}
	_, err = plan(map[string]string{"pathPattern": "taken/inner"}, nodeNamed("a", "a"))
	require.ErrorContains(t, err, "overlaps volume other", "whose deletion would take the new one's data")
	_, err = plan(nil, nodeNamed("a", "b"), nodeNamed("b", "b"))
	require.ErrorContains(t, err, "names another Node")
}

func TestAHostSeesEveryVolumeThatMayOverlapItsOwn(t *testing.T) {
	placed, unplaced, remote := volumeAt("placed", "/disk/x"), volumeAt("unplaced", "/disk/x"), &corev1.PersistentVolume{}
	placed.Annotations = map[string]string{AnnotationNode: "a"}
	for _, node := range []string{"a", "b"} {
		for _, v := range []*corev1.PersistentVolume{placed, unplaced, remote} {
			overlaps := Host{Node: node}.overlapping(Folder{"/disk", "x"}, []*corev1.PersistentVolume{v}) != nil
			hosts := hostsOfVolume(v)
			require.Equal(t, overlaps, slices.Contains(hosts, node) || slices.Contains(hosts, anyHost), "%q on %s", v.Name, node)
		}
	}
}

func TestOnlyAVolumesOwnFolderIsDeleted(t *testing.T) {
	host := Host{Node: "a", Former: []string{"/disk", "/disk/nested/root"}}
	others := []*corev1.PersistentVolume{volumeAt("other", "/disk/shared/inner")}
	for _, path := range []string{"/disk", "/disk2/x", "/disk/../etc", "/disk/nested", "/disk/shared", "/disk/.deleted"} {
		_, err := host.Locate(volumeAt("v", path), others)
		require.ErrorContains(t, err, "so it stays", path)
	}
	folder, err := host.Locate(volumeAt("v", "/disk/own"), others)
	require.NoError(t, err)
	require.Equal(t, Folder{"/disk", "own"}, folder)
}

func TestNoLinkLeadsOutOfTheRoot(t *testing.T) {
	root, outside := filepath.Join(t.TempDir(), "root"), t.TempDir()
	bin := trash.Of(datadir.Dir(t.TempDir()))
	require.NoError(t, Task{Folder: Folder{root, "volume"}}.Do(t.Context(), bin))
	for path, mode := range map[string]os.FileMode{root: 0o700, root + "/volume": 0o777} {
		info, err := os.Stat(path)
		require.NoError(t, err)
		require.Equal(t, mode, info.Mode().Perm())
	}
	require.NoError(t, os.Mkdir(outside+"/kept", 0o700))
	require.NoError(t, os.Symlink(outside, root+"/link"))
	require.Error(t, Task{Folder: Folder{root, "link/kept"}, Delete: true}.Do(t.Context(), bin))
	require.Error(t, Task{Folder: Folder{root, "link/new"}}.Do(t.Context(), bin))
	require.DirExists(t, outside+"/kept")
}

func TestNoClaimGetsADeletedVolumesFiles(t *testing.T) {
	dir := datadir.Dir(t.TempDir())
	bin, folder := trash.Of(dir), Folder{dir.Storage(), "shop/data"}
	require.NoError(t, Task{Volume: "old", Folder: folder}.Do(t.Context(), bin))
	require.NoError(t, os.WriteFile(folder.String()+"/secret", nil, 0o666))
	require.NoError(t, Task{Volume: "old", Folder: folder, Delete: true}.Do(t.Context(), bin))

	require.NoError(t, Task{Volume: "new", Folder: folder}.Do(t.Context(), bin))
	require.NoError(t, Task{Volume: "new", Folder: folder, Restore: true}.Do(t.Context(), bin))
	require.NoFileExists(t, folder.String()+"/secret")

	// A server of v0.1 does not know which paths to refuse.
	kept := ".deleted/" + bin.List()[0].ID + "/files"
	require.NoError(t, os.Symlink(kept, filepath.Join(folder.Root, "link")))
	for _, path := range []string{".deleted", kept, "link"} {
		require.Error(t, Task{Volume: "new", Folder: Folder{folder.Root, path}}.Do(t.Context(), bin), path)
	}
}

func TestTasksOfAVolume(t *testing.T) {
	host := Host{Node: "a", Former: []string{"/disk"}}
	folder := Folder{"/disk", "data"}
	volume := volumeAt("v", folder.String())
	volume.Labels, volume.Annotations = map[string]string{LabelOwn: "true"}, map[string]string{AnnotationNode: "a"}
	volume.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "shop", Name: "data", UID: "1"}
	volume.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
	older, empty, keeping := Report{}, Report{HasTrash: true}, Report{HasTrash: true, Trash: []trash.Entry{{Volume: "v"}}}
	taskFor := func(report Report) Task {
		task, err := host.taskFor(volume, []*corev1.PersistentVolume{volume}, report)
		require.NoError(t, err)
		return task
	}
	restore := Task{Volume: "v", Folder: folder, Restore: true}
	require.Zero(t, taskFor(empty))
	require.Equal(t, restore, taskFor(keeping), "it was bound again at the last moment, or the cluster was restored")

	volume.Status.Phase = corev1.VolumeReleased
	require.Equal(t, Task{Volume: "v", Folder: folder, Delete: true, Claim: "shop/data"}, taskFor(keeping))
	require.Equal(t, Task{Volume: "v", Folder: folder, Delete: true}, taskFor(older), "its result would lack any other field, and never match")

	volume.Status.Phase, volume.Annotations[AnnotationAwaitsFolder] = corev1.VolumeAvailable, "true"
	require.Equal(t, restore, taskFor(empty))
	require.Zero(t, taskFor(older), "it would make an empty folder")
	_, err := host.taskFor(volume, []*corev1.PersistentVolume{volume, volumeAt("later", folder.String())}, keeping)
	require.ErrorContains(t, err, "volume later uses /disk/data now")
}

func TestEmptyVolumesCrowdNoneOutOfAReport(t *testing.T) {
	entries := append([]trash.Entry{{Volume: "oldest", Size: 1}}, make([]trash.Entry, maxRecords)...)
	entries = reported(entries)
	require.Len(t, entries, maxRecords)
	require.Equal(t, "oldest", entries[0].Volume)
}
