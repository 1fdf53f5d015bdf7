package main

import (
	"slices"
	"strings"
)

const resolvConf = "/etc/resolv.conf"

// adapt blanks the line that forwards to the host's resolvers if there are
// none, because the forward plugin would refuse to start.
func adapt(corefile, resolvers string) string {
	for line := range strings.Lines(resolvers) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == "nameserver" {
			return corefile
		}
	}
	lines := strings.Split(corefile, "\n")
	for i, line := range lines {
		if slices.Equal(strings.Fields(line), []string{"forward", ".", resolvConf}) {
			lines[i] = "" // errors keep their line numbers
		}
	}
	return strings.Join(lines, "\n")
}
