package firewall

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
)

// A chain is one as `nft --json` lists it.
type chain struct{ Family, Table, Name, Hook, Policy string }

// Blocks returns a sentence for each firewall that drops Pods' traffic and that quorate leaves
// alone, with the command that lets it through. It changes nothing.
func Blocks(ctx context.Context, ranges []netip.Prefix) (blocks []string) {
	if len(ranges) == 0 {
		return nil
	}
	var listing struct{ Nftables []struct{ Chain chain } }
	output, _ := command(ctx, "", "nft", "--json", "list", "chains") // others report an nft that does not work
	_ = json.Unmarshal([]byte(output), &listing)
	for _, entry := range listing.Nftables {
		c := entry.Chain
		if !c.dropsForwarded() {
			continue
		}
		rules, err := listTable(ctx, c.Family+" "+c.Table)
		for _, pods := range ranges {
			if err == nil && c.sees(pods) && !c.isIPTables(pods) && !mentions(rules, pods) {
				blocks = append(blocks, c.remedy(pods))
			}
		}
	}
	return blocks
}

// dropsForwarded also holds for firewalld, whose chain ends in a rule that rejects.
func (c chain) dropsForwarded() bool {
	return c.Hook == "forward" && (c.Policy == "drop" || c.Table == "firewalld" && c.Name == "filter_FORWARD")
}

func (c chain) sees(pods netip.Prefix) bool { return c.Family == "inet" || c.Family == family(pods) }

// isIPTables reports whether allowForwarding sees to the chain.
func (c chain) isIPTables(pods netip.Prefix) bool {
	return c.Family != "inet" && c.Table == "filter" && c.Name == "FORWARD" && iptablesFor(pods) != ""
}

// mentions takes a table that names the Pods' range or bridge for one that lets them through.
func mentions(rules string, pods netip.Prefix) bool {
	return strings.Contains(rules, pods.String()) || strings.Contains(rules, `"cni0"`)
}

func (c chain) remedy(pods netip.Prefix) string {
	if c.Table == "firewalld" {
		return fmt.Sprintf("firewalld rejects what this host forwards; run `firewall-cmd --permanent --zone=trusted --add-source=%s && firewall-cmd --reload`", pods)
	}
	insert := fmt.Sprintf("insert rule %s %s %s %s", c.Family, c.Table, c.Name, family(pods))
	return fmt.Sprintf("the nftables chain %s of table %s %s drops what this host forwards; run `nft '%s saddr %s accept; %[4]s daddr %[5]s accept'`, "+
		"and add those rules to your firewall's own file", c.Name, c.Family, c.Table, insert, pods)
}

func family(pods netip.Prefix) string {
	if pods.Addr().Is4() {
		return "ip"
	}
	return "ip6"
}
