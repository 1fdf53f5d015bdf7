package proxy

import "slices"

// health is what is known of a backend.
type health int32

const (
	unchecked health = iota
	healthy
	// doubtful has passed its last check, and has since fallen silent. It serves only while no other can.
	doubtful
	unhealthy
)

// A backendView is all that a Balancer knows at one moment.
type backendView struct {
	preferred, current string
	// connected are the backends with open connections. Those that were made before a switch stay where they are.
	listed, connected []string
	health            map[string]health
}

// A backendPlan says which backend takes new connections, whose open ones end, and which to go on checking.
type backendPlan struct {
	use          string
	cut, monitor []string
}

func (v backendView) plan() (p backendPlan) {
	// One that is no longer listed is about to go, and serves only while no other does.
	leaving := v.current != v.preferred && !slices.Contains(v.listed, v.current)
	order := slices.Concat([]string{v.preferred, v.current}, v.listed)
	if leaving {
		order = slices.Concat([]string{v.preferred}, v.listed, []string{v.current})
	}
	for _, wanted := range []health{healthy, doubtful} {
		if i := slices.IndexFunc(order, func(address string) bool { return v.health[address] == wanted }); i >= 0 {
			p.use = order[i]
			break
		}
	}

	// A dead backend would hold its watches open and silent. With nowhere better to go, though, cutting them gains nothing.
	found := v.health[p.use] == healthy
	p.monitor = []string{v.preferred, p.use}
	for _, address := range v.connected {
		failing := v.health[address] == doubtful || v.health[address] == unhealthy
		if found && address != p.use && (failing || leaving && address == v.current) {
			p.cut = append(p.cut, address)
		} else {
			p.monitor = append(p.monitor, address)
		}
	}
	settled := found && (p.use == v.preferred || slices.Contains(v.listed, p.use))
	if awaitsPreferred := v.preferred != "" && v.health[v.preferred] == unchecked; !settled && !awaitsPreferred {
		p.monitor = append(p.monitor, v.listed...)
	}
	p.monitor = slices.DeleteFunc(p.monitor, func(address string) bool { return address == "" })
	return p
}
