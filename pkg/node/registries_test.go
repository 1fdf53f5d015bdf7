package node

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRegistries(t *testing.T) {
	const clean = `mirrors:
  docker.io:
    endpoint: ["https://mirror.example:5000/hub"]
  "*":
    endpoint: cache.example
configs:
  mirror.example:5000:
    auth: {username: me, password: 0123}
    tls: {ca_file: /etc/my "ca".pem}
`
	for _, text := range []string{clean, "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n")} {
		r, err := parseRegistries([]byte(text))
		require.NoError(t, err)
		require.Equal(t, "0123", r.Configs["mirror.example:5000"].Auth.Password)
		const ca, cache = "ca = \"/etc/my \\\"ca\\\".pem\"\n", "\n[host.\"https://cache.example\"]\ncapabilities = [\"pull\", \"resolve\"]\n"
		require.Equal(t, map[string]string{
			"docker.io":           "\n[host.\"https://mirror.example:5000/hub\"]\ncapabilities = [\"pull\", \"resolve\"]\n" + ca + "override_path = true\n",
			"_default":            cache,
			"mirror.example:5000": ca + cache,
		}, r.hostsFiles())
	}
	for text, want := range map[string]string{
		"mirrors:\n  a:\n    rewrite: {}":                   "line 3: field rewrite not found",
		"mirrors:\n  ../up: {}":                             "not a registry",
		"mirrors:\n  a: {endpoint: 'https://me:hunter2@b'}": "credentials under configs",
		"configs:\n  a: {auth: hunter2}":                    "line 2",
	} {
		_, err := parseRegistries([]byte(text))
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestResolversThatPodsCanReach(t *testing.T) {
	for text, want := range map[string]bool{
		"nameserver 192.0.2.1\r\nsearch example\n": true, "nameserver 127.0.0.53\n": false,
		"nameserver 192.0.2.1\nnameserver ::1\n": false, "# nameserver 192.0.2.1\n": false,
	} {
		require.Equal(t, want, reachableFromPods(text), text)
	}
}
