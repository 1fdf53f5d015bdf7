package objects

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/pki"
)

const teapots = `{"apiVersion": "apiextensions.k8s.io/v1beta1", "kind": "CustomResourceDefinition", "metadata": {"name": "teapots.example.com"},
	"spec": {"group": "example.com", "version": "v1", "scope": "Namespaced", "names": {"kind": "Teapot", "plural": "teapots", "shortNames": ["tp", "po"]}}}`

func TestAQueryPicksAsKubectlDoes(t *testing.T) {
	keys := []string{
		"/registry/deployments/shop/web", "/registry/deployments/shop/my-web", "/registry/deployments/default/web",
		"/registry/services/specs/shop/web", "/registry/services/endpoints/shop/web", "/registry/pods/shop/web",
		"/registry/namespaces/shop", "/registry/minions/a", "/registry/leases/shop/web", "/registry/example.com/teapots/shop/brown",
		"/registry/ranges/servicenodeports", "/registry/masterleases/10.0.0.1", "/quorate/epoch",
	}
	for line, want := range map[string]string{
		"deploy/web shop":           "deployment/web -n shop",
		"Deployment.v1.apps/web ":   "deployment/web -n shop, deployment/web -n default",
		"deployments.apps default":  "deployment/web -n default",
		"svc ":                      "service/web -n shop",
		"ep ":                       "endpoints/web -n shop",
		"no/a shop":                 "node/a",
		"lease ":                    "lease/web -n shop",
		"tp ":                       "teapots.example.com/brown -n shop",
		"teapot.example.com/brown ": "teapots.example.com/brown -n shop",
		"po ":                       "pod/web -n shop",
		"deployments.example.com ":  "",
		" shop": "deployment/web -n shop, deployment/my-web -n shop, service/web -n shop, endpoints/web -n shop, pod/web -n shop, " +
			"namespace/shop, teapots.example.com/brown -n shop",
	} {
		argument, namespace, _ := strings.Cut(line, " ")
		q, err := ParseQuery(strings.Fields(argument), namespace)
		require.NoError(t, err)
		m := NewMatcher(q)
		if m.Needs([]byte(Prefix(CRDs) + "teapots.example.com")) {
			m.Learn([]byte(teapots))
		}
		var got []string
		for _, key := range keys {
			if r, _ := ParseKey(key); m.Matches([]byte(key)) {
				require.Equal(t, key, r.Key())
				got = append(got, r.Arguments())
			}
		}
		require.Equal(t, want, strings.Join(got, ", "), line)
		_, err = m.Kinds()
		require.Equal(t, want == "", err != nil, line)
	}
	for _, bad := range []string{"pod/", "/web", "shop/pod/web", "pod/web pod/other"} {
		_, err := ParseQuery(strings.Fields(bad), "")
		require.ErrorContains(t, err, "no KIND/NAME", bad)
	}
}

func TestAnErrorNeverQuotesAValue(t *testing.T) {
	for _, value := range []string{`{"data": sesame}`, "k8s\x00sesame", "k8s:enc:aescbc:v1:mine:sesame", ownPrefix + "sesame"} {
		_, err := Decoder{Keys: func() ([]pki.SecretsKey, error) {
			return []pki.SecretsKey{{Name: "quorate", Secret: make([]byte, 32)}}, nil
		}}.Decode(Ref{Secrets, "shop", "till"}, []byte(value))
		require.ErrorContains(t, err, "cannot read secret/till -n shop")
		require.NotContains(t, err.Error(), "sesame")
	}
}
