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
	require.Equal(t, map[string]any{"a": "one", "b": "one"}, objects[0].(*unstructured.Unstructured).Object["data"])
	require.Equal(t, map[string]any{"a": "&/*"}, objects[1].(*unstructured.Unstructured).Object["data"])
}

func TestManifestsOverALimit(t *testing.T) {
	repeat := strings.Repeat
	const jsonStart = `{"apiVersion": "v1", "kind": "ConfigMap", "a": `
	for want, text := range map[string]string{
		"document 2: line 21: its aliases make it larger": configMap + "---\n" +
			"a: &a " + repeat("x", 1<<20-1<<10) + "\nb:\n" + repeat("- *a\n", 3000),
		"inside its own anchor":       configMap + "a: &a [*a]",
		"more than 500 levels":        jsonStart + repeat("[", 600) + repeat("]", 600) + "}",
		"more than 25000 documents":   repeat("---\n{}\n", 25_001),
		"more than 1500000 commas":    configMap + "a:\n" + repeat("-\n", 1_500_000),
		"larger than the 3 MiB":       jsonStart + `"` + repeat("x", 3<<20) + `"}`,
		"document 1: it is not Kuber": "apiVersion: v1\nstringData: {password: SECRET}\n",
	} {
		_, err := parse([]byte(text))
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "SECRET")
	}
}

func TestLimitsOfAWholeFile(t *testing.T) {
	require.NoError(t, tally{size: 128 << 20, values: 2_000_000}.check())
	require.ErrorContains(t, tally{size: 128<<20 + 1}.check(), "larger than 128 MiB")
	var total tally
	total.add(make([]any, 1_000_000), 0)
	total.add(map[string]any{"a": make([]any, 1_000_000)}, 0)
	require.ErrorContains(t, total.check(), "more than 2000000 fields")
}
