package applier

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/kube"
)

// api serves ConfigMaps that never change, and notes each write with its body.
type api struct {
	// stored holds each one's metadata, by name.
	stored map[string]string
	writes chan write
}

type write struct {
	request string
	body    unstructured.Unstructured
}

func (a api) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	name := path.Base(r.URL.Path)
	switch metadata, exists := a.stored[name]; {
	case name == "v1":
		_, _ = io.WriteString(w, `{"groupVersion":"v1","resources":[{"name":"configmaps","kind":"ConfigMap","namespaced":true}]}`)
	case r.Method != http.MethodGet:
		seen := write{request: r.Method + " " + name + " " + r.URL.Query().Get("fieldManager")}
		_ = json.NewDecoder(r.Body).Decode(&seen.body.Object) // the test looks at it
		a.writes <- seen
		_, _ = io.WriteString(w, `{"apiVersion":"v1","kind":"ConfigMap"}`)
	case name == "configmaps" && r.URL.Query().Has("sendInitialEvents"):
		w.WriteHeader(http.StatusBadRequest) // an informer lists instead
	case name == "configmaps" && r.URL.Query().Has("watch"):
		<-r.Context().Done()
	case name == "configmaps":
		var items string
		if name := strings.TrimPrefix(r.URL.Query().Get("fieldSelector"), "metadata.name="); a.stored[name] != "" {
			items = configMap(name, a.stored[name])
		}
		_, _ = fmt.Fprintf(w, `{"apiVersion":"v1","kind":"ConfigMapList","metadata":{"resourceVersion":"7"},"items":[%s]}`, items)
	case exists:
		_, _ = io.WriteString(w, configMap(name, metadata))
	default:
		w.WriteHeader(http.StatusNotFound)
	}
}

func configMap(name, metadata string) string {
	return fmt.Sprintf(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":%q,"namespace":"ns","uid":"uid-%[1]s","resourceVersion":"7",%s}}`, name, metadata)
}

// setOf returns a Set of ConfigMaps, and the writes that reach the API.
func setOf(t *testing.T, names ...string) (Set, chan write) {
	a := api{writes: make(chan write, 10), stored: map[string]string{
		"addons":    `"labels":{"quorate.dev/addon":"word"}`,
		"basic":     `"annotations":{"objectset.rio.cattle.io/id":"quorate-addon/word"}`,
		"operators": `"labels":{}`,
	}}
	server := httptest.NewServer(a)
	t.Cleanup(server.Close)
	clients, err := kube.New(&rest.Config{Host: server.URL}, "node")
	require.NoError(t, err)
	set := Set{Kube: clients, Name: "word"}
	for _, name := range names {
		set.YAML += "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {namespace: ns, name: " + name + "}\n"
	}
	return set, a.writes
}

func TestAnOperatorsObjectIsSpared(t *testing.T) {
	set, writes := setOf(t, "new", "operators", "addons")
	set.SpareOthers = true
	require.NoError(t, set.Apply(t.Context()))
	require.Len(t, writes, 2)
	created, applied := <-writes, <-writes
	require.Equal(t, "POST configmaps quorate-addon", created.request, "that fails if another's has come meanwhile")
	require.Equal(t, "new", created.body.GetName())
	require.Equal(t, "PATCH addons quorate-addon", applied.request)
	require.Equal(t, "7", applied.body.GetResourceVersion(), "it fails if the object has changed meanwhile")
	for _, w := range []write{created, applied} {
		require.Equal(t, map[string]string{"quorate.dev/addon": "word"}, w.body.GetLabels())
	}
}

func TestOnlyASetsOwnObjectsAreDeleted(t *testing.T) {
	for own, spare := range map[string]bool{"addons": true, "basic": false} {
		set, writes := setOf(t, "gone", "operators", "addons", "basic")
		set.SpareOthers = spare
		require.NoError(t, set.Delete(t.Context()))
		require.Len(t, writes, 1)
		deleted := <-writes
		require.Equal(t, "DELETE "+own+" ", deleted.request)
		require.Equal(t, map[string]any{"uid": "uid-" + own}, deleted.body.Object["preconditions"])
	}
}

func TestAMissingObjectIsNoticed(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	set, _ := setOf(t, "gone")
	var missing watched.Value[bool]
	set.OnMissing(ctx, func() { missing.Set(true) })
	_, err := missing.Await(ctx, func(missing bool) bool { return missing })
	require.NoError(t, err)

	var first watched.Value[types.UID]
	set.Kube.Watch(ctx, corev1.SchemeGroupVersion.WithKind("ConfigMap"), cache.NewObjectName("ns", "basic"), func(o *unstructured.Unstructured, exists bool) {
		if exists {
			first.Set(o.GetUID())
		}
	})
	_, err = first.Await(ctx, func(uid types.UID) bool { return uid == "uid-basic" })
	require.NoError(t, err, "one that exists is seen")
}
