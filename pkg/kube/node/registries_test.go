package node

import (
	"regexp"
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
		"mirrors:\n  a:\n    rewrites: {}":                                                                  "line 3: field rewrites not found",
		"mirrors:\n  a:\n    rewrite: {'^team/(.*)': 'x/$1'}":                                               "more than add a prefix",
		"configs:\n  '*': {auth: {password: hunter2}}":                                                      "move them from",
		"configs:\n  docker.io: {auth: {password: hunter2}}\n  registry-1.docker.io: {auth: {password: b}}": "keep one",
		"mirrors:\n\ta: {}":                                 "line 2: the line is indented with a tab",
		"mirrors:\n  ../up: {}":                             "not a registry",
		"mirrors:\n  a: {endpoint: 'https://me:hunter2@b'}": "credentials under configs",
		"configs:\n  a: {auth: hunter2}":                    "line 2",
	} {
		_, err := parseRegistries([]byte(text))
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestTheConfigForAnyRegistry(t *testing.T) {
	r, err := parseRegistries([]byte(`mirrors:
  quay.io:
    endpoint: [cache.example, cache.example, own.example]
    rewrite: {"^(.*)$": "quay/$1"}
configs:
  "*": {auth: {username: shared}, tls: {insecure_skip_verify: true}}
  own.example: {auth: {username: own}, tls: {ca_file: /own.pem}}
  docker.io: {auth: {username: hub}}
  registry-1.docker.io: {auth: {username: hub}}
`))
	require.NoError(t, err)
	const skip, own = "skip_verify = true\n", "ca = \"/own.pem\"\n"
	table := func(host, tls string) string {
		return "\n[host.\"https://" + host + "/v2/quay\"]\ncapabilities = [\"pull\", \"resolve\"]\n" + tls + "override_path = true\n"
	}
	require.Equal(t, map[string]string{
		"_default": skip, "docker.io": skip, "own.example": own, "quay.io": skip + table("cache.example", skip) + table("own.example", own),
	}, r.hostsFiles())

	var users []string
	for _, found := range regexp.MustCompile(`configs\."(.*)"\.auth]\nusername = "(.*)"`).FindAllStringSubmatch(r.credentialTables(), -1) {
		users = append(users, found[2]+"@"+found[1])
	}
	require.Equal(t, []string{"shared@cache.example", "own@own.example", "hub@registry-1.docker.io"}, users)
}

func TestResolversThatPodsCanReach(t *testing.T) {
	for text, want := range map[string]bool{
		"nameserver 192.0.2.1\r\nsearch example\n": true, "nameserver 127.0.0.53\n": false,
		"nameserver 192.0.2.1\nnameserver ::1\n": false, "# nameserver 192.0.2.1\n": false,
	} {
		require.Equal(t, want, reachableFromPods(text), text)
	}
}
