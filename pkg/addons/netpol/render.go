package netpol

import (
	"fmt"
	"net/netip"
	"strings"

	"go4.org/netipx"
)

const (
	table = "inet quorate-policy"
	// bridge is the interface that flannel's Pods are on.
	bridge = "cni0"
	// RemoveTable is the script that ends enforcement. It also works where there is no table.
	RemoveTable = "add table " + table + "\ndelete table " + table + "\n"
)

// A family is one IP family in nft's words.
type family struct {
	name, addressType string
	is4               bool
}

var families = []family{{"ip", "ipv4_addr", true}, {"ip6", "ipv6_addr", false}}

// A side is a direction in nft's words: the fields that hold the Pod's address and its peer's.
type side struct{ name, pod, peer string }

var ingress, egress = side{"ingress", "daddr", "saddr"}, side{"egress", "saddr", "daddr"}

// hooks sends Pods' packets to the two chains. Each direction has a hook of its own, so that accepting a packet ends only
// that check. Addresses are seen after a Service's has been replaced. What the host itself sends, such as probes, passes no hook.
const hooks = `	chain from-pods {
		type filter hook forward priority filter
		iifname "` + bridge + `" goto egress
	}
	chain to-pods {
		type filter hook forward priority filter + 1
		oifname "` + bridge + `" goto ingress
	}
	chain to-host {
		type filter hook input priority filter
		iifname "` + bridge + `" goto egress
	}
`

// Render returns the nft script that replaces the table. Any address on the bridge without a Guard is cut off, so that a
// new Pod is never open. Packets are dropped and never rejected, so that a connection which comes too early is tried again.
// Nothing that users write is copied into it: only addresses and numbers.
func Render(guards []Guard) string {
	r := renderer{chains: map[string]string{}, sets: map[string]string{}, known: map[renderKey]string{}}
	for _, f := range families {
		var pairs []string
		f.each(guards, func(_ Guard, ip netip.Addr) { pairs = append(pairs, ip.String()+" . "+ip.String()) })
		r.declare("set self-"+f.name, "type "+f.addressType+" . "+f.addressType, pairs)
	}
	r.entry(ingress, guards, func(g Guard) *Access { return g.Ingress })
	r.entry(egress, guards, func(g Guard) *Access { return g.Egress })
	return RemoveTable + "table " + table + " {\n" + r.out.String() + hooks + "}\n"
}

// each visits the guards' addresses of this family, each once.
func (f family) each(guards []Guard, visit func(Guard, netip.Addr)) {
	seen := map[netip.Addr]bool{}
	for _, g := range guards {
		for _, ip := range g.IPs {
			if ip.Is4() == f.is4 && !seen[ip] {
				seen[ip] = true
				visit(g, ip)
			}
		}
	}
}

type renderer struct {
	out strings.Builder
	// chains and sets hold the name of each by its contents, so that equal ones are written once.
	chains, sets map[string]string
	known        map[renderKey]string
}

type renderKey struct {
	side  side
	peers *netipx.IPSet
}

func (r *renderer) entry(s side, guards []Guard, pick func(Guard) *Access) {
	rules := []string{
		"ct state established,related accept",
		"icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert, nd-router-solicit, mld-listener-report, mld2-listener-report } accept",
	}
	verdicts := map[*Access]string{nil: "accept"}
	for _, f := range families {
		var elements []string
		f.each(guards, func(g Guard, ip netip.Addr) {
			a := pick(g)
			if verdicts[a] == "" {
				verdicts[a] = r.access(s, a)
			}
			elements = append(elements, ip.String()+" : "+verdicts[a])
		})
		r.declare("map "+s.name+"-"+f.name, "type "+f.addressType+" : verdict", elements)
		rules = append(rules,
			fmt.Sprintf("%[1]s saddr . %[1]s daddr @self-%[1]s accept", f.name), // a Pod that calls itself through a Service
			fmt.Sprintf("%[1]s %[2]s vmap @%[3]s-%[1]s", f.name, s.pod, s.name))
	}
	r.writeChain(s.name, rules)
}

func (r *renderer) access(s side, a *Access) (verdict string) {
	rules := r.allow(s, a.AnyPort)
	for _, protocol := range protocols {
		var elements []string
		for _, p := range a.Ports {
			if p.Protocol != protocol {
				continue
			}
			key := renderKey{s, p.Peers}
			if r.known[key] == "" {
				r.known[key] = r.chain(r.allow(s, p.Peers))
			}
			ports := fmt.Sprint(p.First)
			if p.Last != p.First {
				ports += fmt.Sprint("-", p.Last)
			}
			elements = append(elements, ports+" : "+r.known[key])
		}
		if len(elements) > 0 {
			rules = append(rules, fmt.Sprintf("%s dport vmap { %s }", strings.ToLower(string(protocol)), strings.Join(elements, ", ")))
		}
	}
	return r.chain(rules)
}

// allow returns the rules that accept a packet whose peer is in the set.
func (r *renderer) allow(s side, peers *netipx.IPSet) (rules []string) {
	if peers.Equal(everyone) {
		return []string{"accept"}
	}
	for _, f := range families {
		var elements []string
		for _, span := range peers.Ranges() {
			if span.From().Is4() != f.is4 {
				continue
			} else if span.From() == span.To() {
				elements = append(elements, span.From().String())
			} else {
				elements = append(elements, span.String())
			}
		}
		if len(elements) == 0 {
			continue
		}
		key := strings.Join(elements, ",")
		if r.sets[key] == "" {
			r.sets[key] = fmt.Sprint("peers-", len(r.sets))
			r.declare("set "+r.sets[key], "type "+f.addressType+"; flags interval", elements)
		}
		rules = append(rules, fmt.Sprintf("%s %s @%s accept", f.name, s.peer, r.sets[key]))
	}
	return rules
}

// chain returns the verdict that drops whatever the rules do not accept.
func (r *renderer) chain(rules []string) (verdict string) {
	if len(rules) == 0 {
		return "drop"
	} else if rules[0] == "accept" {
		return "accept"
	}
	key := strings.Join(rules, "\n")
	if r.chains[key] == "" {
		r.chains[key] = fmt.Sprint("allow-", len(r.chains))
		r.writeChain(r.chains[key], rules)
	}
	return "goto " + r.chains[key]
}

func (r *renderer) writeChain(name string, rules []string) {
	fmt.Fprintf(&r.out, "\tchain %s {\n\t\t%s\n\t\tcounter drop\n\t}\n", name, strings.Join(rules, "\n\t\t"))
}

func (r *renderer) declare(what, properties string, elements []string) {
	if len(elements) > 0 {
		properties += "; elements = { " + strings.Join(elements, ", ") + " }"
	}
	fmt.Fprintf(&r.out, "\t%s { %s; }\n", what, properties)
}
