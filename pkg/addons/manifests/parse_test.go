package manifests

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const configMap = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"

func TestOrdinaryManifests(t *testing.T) {
	objects, err := parse([]byte("# only a comment\n---\n" + configMap + "data: {a: &x one, b: *x}\n---\n" +
		`{"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1", "kind": "Secret", "data": {"a": "&\/*"}}]}`))
	require.NoError(t, err)
	require.Len(t, objects, 2)
	require.Equal(t, map[string]any{"a": "one", "b": "one"}, objects[0].Object["data"])
	require.Equal(t, map[string]any{"a": "&/*"}, objects[1].Object["data"])
}

func TestManifestsOverALimit(t *testing.T) {
	repeat := strings.Repeat
	aliases := func(n int) string {
		return configMap + "a: &a [" + repeat("x,", 5000) + "]\nb: [" + repeat("*a,", n) + "]\n"
	}
	const jsonStart = `{"apiVersion": "v1", "kind": "ConfigMap", "a": `
	for want, text := range map[string]string{
		"its aliases make it larger than 128 MiB": configMap + "---\n" +
			"a: &a " + repeat("x", 1<<20-1<<10) + "\nb:\n" + repeat("- *a\n", 3000),
		"document 2: the file's aliases stand for more": aliases(2) + "---\n" + aliases(99),
		"line 1: the line is a Markdown code fence":     "```yaml\n" + configMap + "```",
		"larger than 8 MiB":                             configMap + "a: " + repeat("x", 8<<20),
		"as JSON it is larger":                          "items: x" + repeat("<", 11<<20),
		"inside its own anchor":                         configMap + "a: &a [*a]",
		"more than 500 levels":                          jsonStart + repeat("[", 600) + repeat("]", 600) + "}",
		"more than 25000 documents":                     repeat("---\n{}\n", 25_001),
		"more than 1500000 commas":                      configMap + "a:\n" + repeat("-\n", 1_500_000),
		"larger than the 3 MiB":                         jsonStart + `"` + repeat("x", 3<<20) + `"}`,
		"document 1: it is not Kuber":                   "apiVersion: v1\nstringData: {password: SECRET}\n",
	} {
		_, err := parse([]byte(text))
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "SECRET")
	}
}

func TestValuesAreCountedOverTheWholeFile(t *testing.T) {
	var total tally
	object := &unstructured.Unstructured{Object: map[string]any{"a": make([]any, 999_999)}}
	require.NoError(t, total.addObject(object))
	require.NoError(t, total.addObject(object))
	require.ErrorContains(t, total.addObject(object), "more than 2000000 fields")
}

func TestAListMayBeLargerThanOneObject(t *testing.T) {
	item := "- {apiVersion: v1, kind: ConfigMap, data: {a: " + strings.Repeat("x", 1<<20) + "}}\n"
	require.NoError(t, new(tally).addDocument([]byte("kind: List\nitems:\n"+strings.Repeat(item, 40))))
}

func TestWhatKubectlTakes(t *testing.T) {
	const inJSON = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"a": "&*"}}`
	for text, want := range map[string]int{
		inJSON + "\n" + inJSON + inJSON:                             3,
		"{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}":    1,
		inJSON + " # a comment\n":                                   1,
		"--- # Source: a\n" + configMap + "...\n---\n\n---\nnull\n": 1,
		`{"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1", "kind": "List", "items": [` + inJSON + "," + inJSON + "]}]}": 2,
	} {
		objects, err := parse([]byte(text))
		require.NoError(t, err, text)
		require.Len(t, objects, want, text)
		require.Equal(t, "ConfigMap", objects[0].GetObjectKind().GroupVersionKind().Kind)
	}
	_, err := parse([]byte(inJSON + inJSON[:30]))
	require.ErrorContains(t, err, "not Kubernetes objects")
	_, err = parse([]byte("{kind: A, a: &a [*a]}"))
	require.ErrorContains(t, err, "inside its own anchor")
}

func TestAnObjectSavedFromACluster(t *testing.T) {
	objects, err := parse([]byte(`apiVersion: v1
kind: ConfigMap
metadata: {name: a, uid: "1", resourceVersion: "2", creationTimestamp: null, annotations: null, labels: {objectset.rio.cattle.io/hash: a, own: b}}`))
	require.NoError(t, err)
	require.Equal(t, map[string]any{"name": "a", "labels": map[string]any{"own": "b"}}, objects[0].Object["metadata"])
}
