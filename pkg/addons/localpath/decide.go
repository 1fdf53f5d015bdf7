// Package localpath provisions volumes that are folders on the Nodes, under the names of K3s's local-path provisioner.
//
// Servers decide, and write all objects. A host only asks what to do, makes or moves a folder, and says
// that it has. So an agent needs no right to volumes, and cannot make one for another host.
//
// A deleted volume's folder goes into the host's trash. It comes out again whenever that volume is back in the
// cluster, whether by `quorate history recover`, by a restore, or by a claim that took it at the last moment.
package localpath

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"text/template"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	helpers "k8s.io/component-helpers/storage/volume"

	"quorate.dev/quorate/pkg/base/trash"
)

const (
	// Provisioner is the name by which a StorageClass asks for these volumes.
	Provisioner = "rancher.io/local-path"
	// LabelOwn with the value "true" marks the volumes whose folders this package may delete.
	LabelOwn = "quorate.dev/local-volume"
	// AnnotationNode names the Node that has a volume's folder.
	AnnotationNode = "local.path.provisioner/selected-node"
	// AnnotationAwaitsFolder marks a recovered volume until its folder is back. If that is gone, the volume is deleted again.
	AnnotationAwaitsFolder = "quorate.dev/awaits-folder"

	configMap, configKey = "local-path-config", "config.json"
	otherNodes           = "DEFAULT_PATH_FOR_NON_LISTED_NODES"
)

// A Host is a Node with the folders that its volumes may be in.
type Host struct {
	Node string
	// Roots are those for new volumes. Former ones may still hold some.
	Roots, Former []string
}

// HostOf picks a Node's roots: those in the ConfigMap's config.json, or else the first of the defaults that is set.
func HostOf(node, config string, defaults ...string) (Host, error) {
	defaults = slices.DeleteFunc(defaults, func(path string) bool { return !isRoot(path) })
	h := Host{Node: node, Roots: defaults[:min(1, len(defaults))], Former: defaults}
	var parsed struct {
		NodePathMap []struct {
			Node  string
			Paths []string
		}
	}
	if err := json.Unmarshal([]byte(cmp.Or(config, "{}")), &parsed); err != nil {
		return h, fmt.Errorf("%s in ConfigMap kube-system/%s is not valid: %w; correct it", configKey, configMap, err)
	}
	for _, name := range []string{otherNodes, node} {
		for _, entry := range parsed.NodePathMap {
			if entry.Node != name {
				continue
			}
			h.Roots = nil
			for _, path := range entry.Paths {
				if path = filepath.Clean(path); !isRoot(path) {
					return h, fmt.Errorf("ConfigMap kube-system/%s names the path %q; give an absolute one, other than /", configMap, path)
				}
				h.Roots, h.Former = append(h.Roots, path), append(h.Former, path)
			}
		}
	}
	return h, nil
}

func isRoot(path string) bool {
	return filepath.IsAbs(path) && path == filepath.Clean(path) && path != "/"
}

// A Folder is a volume's.
type Folder struct {
	Root string `json:"root"`
	// Path is relative to Root.
	Path string `json:"path"`
}

func (f Folder) String() string { return filepath.Join(f.Root, f.Path) }

// awaitsVolume reports whether a claim waits for one on a Node.
func awaitsVolume(claim *corev1.PersistentVolumeClaim, node string) bool {
	return claim.Spec.VolumeName == "" && claim.DeletionTimestamp == nil &&
		claim.Annotations[helpers.AnnStorageProvisioner] == Provisioner && claim.Annotations[helpers.AnnSelectedNode] == node
}

// anyHost stands for the Node of a volume that has a folder and does not say where.
const anyHost = ""

func hostsOfClaim(claim *corev1.PersistentVolumeClaim) []string {
	if node := claim.Annotations[helpers.AnnSelectedNode]; awaitsVolume(claim, node) {
		return []string{node}
	}
	return nil
}

func hostsOfVolume(v *corev1.PersistentVolume) []string {
	if node := v.Annotations[AnnotationNode]; node != anyHost || PathOf(v) != "" {
		return []string{node}
	}
	return nil
}

func volumeName(claim *corev1.PersistentVolumeClaim) string { return "pvc-" + string(claim.UID) }

func checkClaim(claim *corev1.PersistentVolumeClaim) error {
	switch spec := claim.Spec; {
	case slices.ContainsFunc(spec.AccessModes, func(m corev1.PersistentVolumeAccessMode) bool {
		return m != corev1.ReadWriteOnce && m != corev1.ReadWriteOncePod
	}):
		return errors.New("a local volume is on one Node; ask for ReadWriteOnce or ReadWriteOncePod")
	case spec.VolumeMode != nil && *spec.VolumeMode == corev1.PersistentVolumeBlock:
		return errors.New("a local volume is a folder; remove volumeMode: Block")
	case spec.Selector != nil:
		return errors.New("a new volume has no labels to select; remove the selector")
	case spec.DataSource != nil || spec.DataSourceRef != nil:
		return errors.New("a local volume starts empty; remove the data source")
	}
	return nil
}

// folderFor places a claim's volume. Among several roots, the claim's UID picks one, so that every try picks the same.
func (h Host) folderFor(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) (f Folder, err error) {
	if len(h.Roots) == 0 {
		return f, fmt.Errorf("there is no path for volumes on Node %s; give it one in ConfigMap kube-system/%s", h.Node, configMap)
	}
	var sum int
	for _, c := range claim.UID {
		sum += int(c)
	}
	// A file name has at most 255 bytes, and the volume's name alone makes it unique.
	f = Folder{h.Roots[sum%len(h.Roots)], fmt.Sprintf("%.255s", volumeName(claim)+"_"+claim.Namespace+"_"+claim.Name)}
	if path := class.Parameters["nodePath"]; path != "" {
		if f.Root = filepath.Clean(path); !slices.Contains(h.Roots, f.Root) {
			return f, fmt.Errorf("the nodePath of StorageClass %s is not one of Node %s's paths; add it in ConfigMap kube-system/%s", class.Name, h.Node, configMap)
		}
	}
	if pattern := class.Parameters["pathPattern"]; pattern != "" {
		if f.Path, err = expand(pattern, claim); err != nil {
			return f, fmt.Errorf("the pathPattern of StorageClass %s: %w", class.Name, err)
		}
	}
	if trash.Holds(f.Path) || h.holdsRoot(f.String()) {
		return f, fmt.Errorf("%s is kept for other volumes; change the pathPattern of StorageClass %s", f, class.Name)
	}
	return f, nil
}

func expand(pattern string, claim *corev1.PersistentVolumeClaim) (string, error) {
	parsed, err := template.New("").Option("missingkey=error").Parse(pattern)
	if err != nil {
		return "", err
	}
	var path strings.Builder
	if err := parsed.Execute(&path, struct {
		PVName string
		PVC    metav1.ObjectMeta
	}{volumeName(claim), claim.ObjectMeta}); err != nil {
		return "", err
	}
	if !isBelow(path.String()) || slices.Contains(strings.Split(path.String(), "/"), "..") {
		return "", fmt.Errorf("%q is not a folder below the Node's path", path.String())
	}
	return filepath.Clean(path.String()), nil
}

func isBelow(path string) bool { return filepath.IsLocal(path) && filepath.Clean(path) != "." }

// Plan returns the volume for a claim, or why it can have none. nodes are all of the cluster's, and volumes all that may be on this host.
func (h Host) Plan(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass, nodes []*corev1.Node, volumes []*corev1.PersistentVolume,
) (*corev1.PersistentVolume, Folder, error) {
	folder, err := h.folderFor(claim, class)
	if err = cmp.Or(checkClaim(claim), err); err != nil {
		return nil, folder, err
	}
	// A pattern may lead back to a volume that was retained, but never into or around another.
	if other := h.overlapping(folder, slices.DeleteFunc(slices.Clone(volumes), func(v *corev1.PersistentVolume) bool {
		return PathOf(v) == folder.String() && v.Status.Phase == corev1.VolumeReleased && v.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain
	})); other != nil {
		return nil, folder, fmt.Errorf("%s overlaps volume %s; unless that is being deleted, change the pathPattern of StorageClass %s", folder, other.Name, class.Name)
	}
	hostname, err := hostnameOf(h.Node, nodes)
	if err != nil {
		return nil, folder, err
	}
	volume := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{
			Name: volumeName(claim), Labels: map[string]string{LabelOwn: "true"},
			Annotations: map[string]string{helpers.AnnDynamicallyProvisioned: Provisioner, AnnotationNode: h.Node},
		},
		Spec: corev1.PersistentVolumeSpec{
			StorageClassName: class.Name, AccessModes: claim.Spec.AccessModes, VolumeMode: new(corev1.PersistentVolumeFilesystem),
			PersistentVolumeReclaimPolicy: *cmp.Or(class.ReclaimPolicy, new(corev1.PersistentVolumeReclaimDelete)),
			Capacity:                      corev1.ResourceList{corev1.ResourceStorage: claim.Spec.Resources.Requests[corev1.ResourceStorage]},
			ClaimRef:                      &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{hostname}}},
			}}}},
		},
	}
	switch kind := cmp.Or(claim.Annotations["volumeType"], class.Annotations["defaultVolumeType"], "local"); strings.ToLower(kind) {
	case "local":
		volume.Spec.Local = &corev1.LocalVolumeSource{Path: folder.String()}
	case "hostpath":
		volume.Spec.HostPath = &corev1.HostPathVolumeSource{Path: folder.String(), Type: new(corev1.HostPathDirectory)}
	default:
		return nil, folder, fmt.Errorf("there is no volume type %q; give local or hostPath", kind)
	}
	return volume, folder, nil
}

// hostnameOf returns the label that pins a volume. A kubelet sets its own, so it must not be another Node's.
func hostnameOf(node string, nodes []*corev1.Node) (string, error) {
	i := slices.IndexFunc(nodes, func(n *corev1.Node) bool { return n.Name == node })
	if i < 0 || nodes[i].Labels[corev1.LabelHostname] == "" {
		return "", fmt.Errorf("the label %s is missing from Node %s; restart quorate on it", corev1.LabelHostname, node)
	}
	hostname := nodes[i].Labels[corev1.LabelHostname]
	// The Node that has its own name in the label is in the right.
	if hostname != node && slices.ContainsFunc(nodes, func(n *corev1.Node) bool {
		return n.Name != node && (n.Name == hostname || n.Labels[corev1.LabelHostname] == hostname)
	}) {
		return "", fmt.Errorf("the label %s of Node %s names another Node; correct it", corev1.LabelHostname, node)
	}
	return hostname, nil
}

// isDue reports whether a volume is this package's, and is to be deleted.
func isDue(v *corev1.PersistentVolume) bool {
	return v.Labels[LabelOwn] == "true" && v.Spec.ClaimRef != nil && v.Spec.ClaimRef.UID != "" &&
		v.Status.Phase == corev1.VolumeReleased && v.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
}

// awaitsFolder reports whether a volume has been recovered, and its folder has not.
func awaitsFolder(v *corev1.PersistentVolume) bool {
	return v.Labels[LabelOwn] == "true" && v.Annotations[AnnotationAwaitsFolder] != ""
}

// PathOf returns the folder of a local or hostPath volume, and "" for any other.
func PathOf(v *corev1.PersistentVolume) string {
	switch {
	case v.Spec.Local != nil:
		return filepath.Clean(v.Spec.Local.Path)
	case v.Spec.HostPath != nil:
		return filepath.Clean(v.Spec.HostPath.Path)
	}
	return ""
}

// Locate returns the folder to delete with a volume, or why it must stay.
func (h Host) Locate(volume *corev1.PersistentVolume, volumes []*corev1.PersistentVolume) (Folder, error) {
	folder, inside := h.folderOf(volume)
	if !inside {
		return folder, fmt.Errorf("%s is outside Node %s's paths for volumes, so it stays; delete the folder and the volume yourself", PathOf(volume), h.Node)
	}
	if other := h.overlapping(folder, slices.DeleteFunc(slices.Clone(volumes), func(v *corev1.PersistentVolume) bool { return v.Name == volume.Name || isDue(v) })); other != nil {
		return folder, fmt.Errorf("volume %s uses %s too, so it stays; delete this volume with kubectl", other.Name, folder)
	}
	return folder, nil
}

// Destination returns where a volume's folder goes when it leaves the trash, or why it cannot.
func (h Host) Destination(volume *corev1.PersistentVolume, volumes []*corev1.PersistentVolume) (Folder, error) {
	folder, inside := h.folderOf(volume)
	if !inside {
		return folder, fmt.Errorf("%s is outside Node %s's paths for volumes; add its path in ConfigMap kube-system/%s", PathOf(volume), h.Node, configMap)
	}
	if other := h.overlapping(folder, slices.DeleteFunc(slices.Clone(volumes), func(v *corev1.PersistentVolume) bool { return v.Name == volume.Name })); other != nil {
		return folder, fmt.Errorf("volume %s uses %s now, so this one's files cannot come back; delete the claim of that volume", other.Name, folder)
	}
	return folder, nil
}

func (h Host) folderOf(volume *corev1.PersistentVolume) (f Folder, inside bool) {
	path := PathOf(volume)
	for _, root := range h.Former {
		if rest, inside := strings.CutPrefix(path, root+"/"); inside && !h.holdsRoot(path) && !trash.Holds(rest) {
			return Folder{root, rest}, true
		}
	}
	return f, false
}

func (h Host) holdsRoot(path string) bool {
	return slices.ContainsFunc(h.Former, func(root string) bool { return contains(path, root) })
}

// overlapping returns a volume in or around a folder. One that does not say which Node it is on may be on this one.
func (h Host) overlapping(folder Folder, volumes []*corev1.PersistentVolume) *corev1.PersistentVolume {
	for _, v := range volumes {
		path := PathOf(v)
		if cmp.Or(v.Annotations[AnnotationNode], h.Node) == h.Node && strings.HasPrefix(path, folder.Root+"/") &&
			(contains(path, folder.String()) || contains(folder.String(), path)) {
			return v
		}
	}
	return nil
}

func contains(folder, path string) bool { return strings.HasPrefix(path+"/", folder+"/") }
