package manifests

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestFoldersAsToolsLayThemOut(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, name := range []string{"m/z/a.yaml", "m/..v1/b.yaml", "m/.ansible_tmp1c.yaml", "m/d.yaml~", "store/e.json"} {
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o700))
		require.NoError(t, os.WriteFile(name, nil, 0o600))
	}
	for link, target := range map[string]string{"m/b.yaml": "..v1/b.yaml", "m/linked": "../store", "m/alias": "z", "m/z/loop": "..", "m/broken": "absent"} {
		require.NoError(t, os.Symlink(target, link))
	}
	names, err := list("m")
	require.NoError(t, err)
	require.Equal(t, []string{"b.yaml", "linked/e.json", "z/a.yaml"}, names)
}

func TestAFileIsNotReadWhileItGrows(t *testing.T) {
	c, names := Controller{Dir: t.TempDir(), files: map[string]*file{}}, []string{"a.yaml"}
	for _, text := range []string{"kind:", "kind: A"} {
		require.NoError(t, os.WriteFile(filepath.Join(c.Dir, "a.yaml"), []byte(text), 0o600))
		require.Empty(t, c.scan(names))
	}
	require.Equal(t, names, c.scan(names))
}

func TestWhichFieldsAreAControllers(t *testing.T) {
	entry := func(manager, subresource, fields string) metav1.ManagedFieldsEntry {
		return metav1.ManagedFieldsEntry{Manager: manager, Subresource: subresource, FieldsV1: metav1.NewFieldsV1(fields)}
	}
	require.Equal(t, []string{"/metadata/annotations/a.example~1b", "/spec/replicas", "/webhooks"}, controlledFields([]metav1.ManagedFieldsEntry{
		entry("quorate", "", `{"f:spec": {"f:paused": {}}}`),
		entry("kubectl-edit", "", `{"f:data": {"f:colour": {}}}`),
		entry("kubectl", "scale", `{"f:spec": {"f:replicas": {}}}`),
		entry("cainjector", "", `{"f:webhooks": {"k:{\"name\":\"a\"}": {"f:clientConfig": {"f:caBundle": {}}}}}`),
		entry("kube-controller-manager", "status", `{"f:metadata": {"f:annotations": {".": {}, "f:a.example/b": {}}}, "f:status": {"f:replicas": {}}}`),
	}))
}
