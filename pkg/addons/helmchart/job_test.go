package helmchart

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/pkg/apis/helm/v1"
)

func TestOnlyWhatIsInstalledChangesTheDigest(t *testing.T) {
	digest := func(changed string, change func(*v1.Spec)) string {
		chart := &v1.HelmChart{Spec: v1.Spec{Chart: "c", Repo: "https://charts.example", AuthSecret: &v1.Reference{Name: "login"}}}
		chart.Spec.ValuesSecrets = []v1.ValuesSecret{{Name: "watched", Keys: []string{"password"}}, {Name: "ignored", Keys: []string{"password"}, IgnoreUpdates: true}}
		change(&chart.Spec)
		get := func(name string) (*corev1.Secret, error) {
			secret := &corev1.Secret{Data: map[string][]byte{"username": nil, "password": nil}}
			if name == changed {
				secret.Data["password"] = []byte("new")
			}
			return secret, nil
		}
		j, err := Plan(chart, v1.Settings{}, Lookup{Secret: get, Credentials: get})
		require.NoError(t, err)
		return j.Digest
	}
	same := func(*v1.Spec) {}
	base := digest("", same)
	require.Equal(t, "65fdcb11e3bf7d8d7160b4fb07b1778f", base, "with another, an upgrade of quorate would upgrade every chart")
	require.Equal(t, base, digest("login", same))
	require.Equal(t, base, digest("ignored", same))
	require.Equal(t, base, digest("", func(s *v1.Spec) { s.FailurePolicy, s.JobImage = v1.Abort, "image" }))
	require.NotEqual(t, base, digest("watched", same))
	require.NotEqual(t, base, digest("", func(s *v1.Spec) { s.Version = "2" }))
}
