package firewall

import (
	"context"
	"errors"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
)

// iptablesFor returns the host's iptables for a range's family, or "".
func iptablesFor(pods netip.Prefix) string {
	program := "ip6tables"
	if pods.Addr().Is4() {
		program = "iptables"
	}
	path, _ := exec.LookPath(program)
	return path
}

// allowForwarding exempts the Pods from a FORWARD policy of DROP.
func allowForwarding(ctx context.Context, ranges []netip.Prefix) (err error) {
	for _, pods := range ranges {
		program := iptablesFor(pods)
		if program == "" {
			continue
		}
		// It fails if the kernel lacks iptables, or the table has rules that only nft understands. Blocks reads those.
		chain, _ := command(ctx, "", program, "--wait", "-S", "FORWARD")
		for _, rule := range lackingRules(chain, pods) {
			_, addErr := command(ctx, "", program, append([]string{"--wait"}, strings.Fields(rule)...)...)
			err = errors.Join(err, addErr)
		}
	}
	return err
}

// lackingRules returns the rules to add to a chain, as `iptables -S` prints both. They come last, so
// that they replace only the policy, and none of the operator's rules.
func lackingRules(chain string, pods netip.Prefix) (rules []string) {
	lines := strings.Split(chain, "\n")
	if !slices.Contains(lines, "-P FORWARD DROP") {
		return nil
	}
	for _, side := range []string{"-s", "-d"} {
		if rule := "-A FORWARD " + side + " " + pods.String() + " -m comment --comment quorate-pods -j ACCEPT"; !slices.Contains(lines, rule) {
			rules = append(rules, rule)
		}
	}
	return rules
}
