package netpol

import (
	"slices"

	"go4.org/netipx"
	corev1 "k8s.io/api/core/v1"
)

const lastPort = 65535

var protocols = []corev1.Protocol{corev1.ProtocolTCP, corev1.ProtocolUDP, corev1.ProtocolSCTP}

// Access is all that an isolated Pod's policies allow in one direction.
type Access struct {
	// AnyPort holds the peers of all protocols and ports.
	AnyPort *netipx.IPSet
	// Ports holds the rest. No two ranges overlap, so that one lookup finds the only one that matters.
	Ports []PortRange
}

// A PortRange holds the peers of some destination ports.
type PortRange struct {
	Protocol    corev1.Protocol
	First, Last int32
	Peers       *netipx.IPSet
}

// A grant is a PortRange that may overlap others. Without a protocol, it covers all traffic.
type grant struct {
	protocol    corev1.Protocol
	first, last int32
	peers       *netipx.IPSet
}

func merge(grants []grant) *Access {
	a := &Access{AnyPort: union(grants, func(g grant) bool { return g.protocol == "" })}
	for _, protocol := range protocols {
		var edges []int32
		for _, g := range grants {
			if g.protocol == protocol {
				edges = append(edges, g.first, g.last+1)
			}
		}
		slices.Sort(edges)
		edges = slices.Compact(edges)
		for i := 1; i < len(edges); i++ {
			first, last := edges[i-1], edges[i]-1
			peers := union(grants, func(g grant) bool { return g.protocol == protocol && g.first <= first && last <= g.last })
			if len(peers.Ranges()) > 0 {
				a.Ports = append(a.Ports, PortRange{protocol, first, last, peers})
			}
		}
	}
	return a
}

func union(grants []grant, counts func(grant) bool) *netipx.IPSet {
	var sets []*netipx.IPSet
	for _, g := range grants {
		if counts(g) {
			sets = append(sets, g.peers)
		}
	}
	if len(sets) == 1 {
		return sets[0]
	}
	var b netipx.IPSetBuilder
	for _, set := range sets {
		b.AddSet(set)
	}
	return build(&b)
}
