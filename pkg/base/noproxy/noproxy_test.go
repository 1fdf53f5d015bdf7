package noproxy

import (
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/http/httpproxy"
)

const proxy = "http://192.0.2.99:3128"

func request(host string) *http.Request {
	return &http.Request{URL: &url.URL{Scheme: "https", Host: host}}
}

func TestWhatChildrenSendToTheProxy(t *testing.T) {
	env := map[string]string{"https_proxy": proxy, "no_proxy": "corp.example"}
	getenv := func(name string) string { return env[name] }
	proxied := func(variables []string, host string) bool {
		config := httpproxy.Config{HTTPSProxy: proxy, NoProxy: strings.TrimPrefix(variables[0], "NO_PROXY=")}
		via, err := config.ProxyFunc()(request(host).URL)
		require.NoError(t, err)
		return via != nil
	}
	kubernetes, runtime := ForKubernetes(getenv, "cluster.local"), ForRuntime(getenv, "cluster.local", []netip.Prefix{netip.MustParsePrefix("10.43.0.0/16")})
	for host, want := range map[string][2]bool{
		"hook.team.svc:443": {false, false}, "hook.team.svc.cluster.local": {false, false}, "10.43.0.9:5000": {false, false}, "git.corp.example": {false, false},
		"198.51.100.7:10250": {false, true}, "[2001:db8::7]:10250": {false, true}, "login.example": {true, true},
	} {
		require.Equal(t, want, [2]bool{proxied(kubernetes, host), proxied(runtime, host)}, host)
	}
	delete(env, "https_proxy")
	require.Empty(t, ForKubernetes(getenv, "cluster.local"))
}

func TestOnlyOutsideTrafficKeepsTheProxyForAnAddress(t *testing.T) {
	t.Setenv("HTTPS_PROXY", proxy)
	t.Setenv("NO_PROXY", "corp.example")
	ExemptAddresses()
	require.Equal(t, "corp.example", os.Getenv("NO_PROXY"))
	peer, err := http.ProxyFromEnvironment(request("198.51.100.7:2380"))
	require.NoError(t, err)
	require.Nil(t, peer)
	bucket, err := Outside(request("198.51.100.7:9000"))
	require.NoError(t, err)
	require.Equal(t, proxy, bucket.String())
}
