// Package noproxy keeps a cluster's own traffic away from the proxy that HTTPS_PROXY and HTTP_PROXY name.
//
// Hosts join at any time, and Go reads NO_PROXY once, so their addresses cannot be listed. But hosts and Pods
// are always called by address, and Services by a name under .svc. So etcd and Kubernetes reach every address
// directly. What fetches from outside (images, S3 and releases) keeps to the operator's NO_PROXY.
package noproxy

import (
	"cmp"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"

	"golang.org/x/net/http/httpproxy"
)

var everyAddress = []string{"0.0.0.0/0", "::/0"}

// Getenv is os.Getenv, or a stand-in for it.
type Getenv func(name string) string

// ForKubernetes returns the variables to add for a program that calls the cluster's hosts and Services.
func ForKubernetes(getenv Getenv, domain string) []string {
	return exempt(getenv, slices.Concat(everyAddress, services(domain)))
}

// ForRuntime returns the variables to add for the container runtime, whose registry may be a Service.
func ForRuntime(getenv Getenv, domain string, ranges []netip.Prefix) []string {
	entries := services(domain)
	for _, cidr := range ranges {
		entries = append(entries, cidr.String())
	}
	return exempt(getenv, entries)
}

func services(domain string) []string { return []string{".svc", "." + domain} }

func exempt(getenv Getenv, entries []string) []string {
	if cmp.Or(getenv("HTTPS_PROXY"), getenv("https_proxy"), getenv("HTTP_PROXY"), getenv("http_proxy")) == "" {
		return nil
	}
	if own := cmp.Or(getenv("NO_PROXY"), getenv("no_proxy")); own != "" {
		entries = append([]string{own}, entries...)
	}
	list := strings.Join(entries, ",")
	return []string{"NO_PROXY=" + list, "no_proxy=" + list}
}

// ExemptAddresses makes http.ProxyFromEnvironment answer "none" for every address, in this process.
// etcd's transport has no other setting for that. Call it before any request is made.
func ExemptAddresses() {
	const name = "NO_PROXY"
	before, wasSet := os.LookupEnv(name)
	// These fail only for a malformed name.
	_ = os.Setenv(name, strings.Join(append([]string{cmp.Or(before, os.Getenv("no_proxy"))}, everyAddress...), ","))
	_, _ = http.ProxyFromEnvironment(&http.Request{URL: new(url.URL)}) // which keeps what it reads now
	if _ = os.Unsetenv(name); wasSet {
		_ = os.Setenv(name, before)
	}
}

// Outside is http.ProxyFromEnvironment as the operator has set it up, whether or not ExemptAddresses has been called.
func Outside(r *http.Request) (*url.URL, error) {
	return httpproxy.FromEnvironment().ProxyFunc()(r.URL)
}
