package main

import "testing"

func TestAdapt(t *testing.T) {
	const (
		with    = ".:53 {\n  forward corp 192.0.2.1\n  forward . /etc/resolv.conf\n}\n"
		without = ".:53 {\n  forward corp 192.0.2.1\n\n}\n"
	)
	for resolvers, want := range map[string]string{
		"":                                   without,
		"# nameserver 192.0.2.2\nsearch a\n": without,
		"search a\nnameserver 192.0.2.2":     with,
	} {
		if got := adapt(with, resolvers); got != want {
			t.Errorf("with resolv.conf %q: got %q, want %q", resolvers, got, want)
		}
	}
}
