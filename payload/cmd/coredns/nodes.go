package main

import (
	"slices"
	"strings"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
)

// The Corefile asks for the Nodes' names in a comment, as it must also suit the CoreDNS of older releases.
const (
	nodesComment = "# The Nodes' names are served here."
	nodesBlock   = "nodes /etc/coredns/NodeHosts {\nttl 60\nfallthrough\n}"
)

// registerNodes offers the hosts plugin under a second name. A server block may have it only once, and that
// once is left to the operator's own entries, which also come first.
func registerNodes() error {
	setup, err := caddy.DirectiveAction("dns", "hosts")
	if err != nil {
		return err
	}
	plugin.Register("nodes", setup)
	dnsserver.Directives = slices.Insert(dnsserver.Directives, slices.Index(dnsserver.Directives, "hosts")+1, "nodes")
	return nil
}

func withNodes(corefile string) string { return strings.Replace(corefile, nodesComment, nodesBlock, 1) }
