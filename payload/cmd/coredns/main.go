// Coredns is CoreDNS with the plugins that cluster DNS needs. Unlike the stock
// build, it also starts on a host that has no upstream resolver.
package main

import (
	"flag"
	"log"
	"os"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/coremain"
)

// corefile is the value of -conf.
type corefile struct{ path string }

func (c *corefile) String() string { return c.path }

func (c *corefile) Set(path string) error {
	c.path = path
	return nil
}

// Load runs at start, and each time the reload plugin looks for changes.
func (c *corefile) Load(serverType string) (caddy.Input, error) {
	if c.path == "" {
		return nil, nil
	}
	text, err := os.ReadFile(c.path)
	if err != nil {
		return nil, err
	}
	resolvers, err := os.ReadFile(resolvConf)
	if err != nil && !os.IsNotExist(err) {
		return nil, err
	}
	return caddy.CaddyfileInput{
		Contents:       []byte(withNodes(adapt(string(text), string(resolvers)))),
		Filepath:       c.path,
		ServerTypeName: serverType,
	}, nil
}

func main() {
	if err := registerNodes(); err != nil {
		log.Fatal(err)
	}
	// Caddy allows one loader to answer. Taking over the flag keeps CoreDNS's own quiet.
	conf := &corefile{}
	flag.Lookup("conf").Value = conf
	caddy.RegisterCaddyfileLoader("quorate", conf)
	coremain.Run()
}
