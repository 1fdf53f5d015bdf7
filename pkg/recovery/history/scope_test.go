package history

import (
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/kube/objects"
)

func TestAScopeHoldsAllThatAQueryNeeds(t *testing.T) {
	const crds, jobs = "/registry/apiextensions.k8s.io/customresourcedefinitions/", "/registry/jobs/"
	for q, want := range map[objects.Query]backup.Scope{
		{}:                            {},
		{Namespace: "shop"}:           {},
		{Kind: "widget"}:              {},
		{Kind: "node"}:                {Folders: []string{jobs, "/registry/minions/"}},
		{Kind: "deploy", Name: "web"}: {Names: []string{"web"}, Folders: []string{jobs}},
		{Kind: "widget", Name: "web"}: {Names: []string{"web"}, Folders: []string{jobs, crds}},
	} {
		require.Equal(t, want, scopeOf(q, objects.NewMatcher(q), jobs), q)
	}
}
