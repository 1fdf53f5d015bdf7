package release

import (
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

func TestManifestsBesideTheLastRelease(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t)
	a, b, c := cluster.Add(t, harness.EtcdAndAPI), cluster.Add(t, harness.EtcdOnly), cluster.Add(t, harness.EtcdOnly)
	current := a.Binary
	const path = "server/manifests/app.yaml"
	write := func(s *harness.Server, colour string, names ...string) {
		var text string
		for _, name := range names {
			text += "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: " + name + "}\ndata: {colour: " + colour + "}\n"
		}
		harness.WriteFile(t, s.Path(path), text)
	}
	state := func(name string) string {
		return a.Quorate(t, "kubectl", "get", "configmap/"+name, "-o", "jsonpath={.metadata.resourceVersion}")
	}
	for _, s := range cluster.Servers {
		s.Binary = releasedBinary(t)
		s.Start(t)
	}
	c.Stop(t)
	write(c, "red", "shared")
	write(a, "blue", "shared", "added")
	write(b, "blue", "shared", "added")
	a.WaitLog(t, "Applied "+a.Path(path))
	b.WaitLog(t, "Applied "+b.Path(path))
	shared, added := state("shared"), state("added")

	harness.Step(t, "an old copy is not applied by a server that is upgraded", func(t *testing.T) {
		c.Binary = current
		c.Start(t)
		c.WaitLog(t, "Not applying "+c.Path(path))
		require.NoError(t, c.Exits(0, []string{"status"}, "manifest app.yaml on c is not applied")(t.Context()))
		require.Equal(t, shared, state("shared"))
	})

	harness.Step(t, "the last release does not delete what a new server adds", func(t *testing.T) {
		write(c, "blue", "shared", "added", "new")
		c.WaitLog(t, "Applied "+c.Path(path))
		before := state("new")
		// That release deletes this one in the same step as it would the other.
		write(a, "blue", "shared", "added", "marker")
		harness.Eventually(t, "a adds an object", a.Shows("configmap/marker", "{.data.colour}", "blue"))
		write(a, "blue", "shared", "added")
		harness.Eventually(t, "and deletes it", a.Lacks("configmap/marker"))
		require.Equal(t, before, state("new"))
	})

	harness.Step(t, "once all are upgraded, what leaves the copies is deleted", func(t *testing.T) {
		for _, s := range []*harness.Server{b, a} {
			s.Binary = current
			s.Restart(t)
		}
		require.Equal(t, added, state("added"))
		for _, s := range cluster.Servers {
			write(s, "green", "shared")
		}
		harness.Eventually(t, "the last release's object", a.Lacks("configmap/added"))
		harness.Eventually(t, "and the new one's", a.Lacks("configmap/new"))
		require.NoError(t, a.Shows("configmap/shared", "{.data.colour}", "green")(t.Context()))
	})
}
