// Package liveness finds out which servers and which hosts have stopped answering, by the word of two observers or more.
//
// Every server probes every host's kernel, and the other servers' API. It tells those servers what it finds, and each
// works out a Verdict for itself. With fewer than three servers, two agents observe too. Nothing is written to etcd.
package liveness

import (
	"maps"
	"slices"
	"time"

	"quorate.dev/quorate/pkg/base/hostprobe"
)

const (
	// minObservers must agree, as one alone may have lost only its own link.
	minObservers = 2
	// opinionLife is how long an opinion counts if it is not repeated.
	opinionLife = 15 * time.Second
)

// States holds a state for each Node. One that is absent is Unheard.
type States map[string]hostprobe.State

// An Opinion is what one observer's probes say.
type Opinion struct {
	// Observer is its Node.
	Observer string `json:"observer"`
	// Hosts are the answers of kernels, and Servers those of the server API.
	Hosts   States `json:"hosts,omitempty"`
	Servers States `json:"servers,omitempty"`
}

// Heard is another observer's opinion, and how long ago it came.
type Heard struct {
	Opinion
	Age time.Duration
}

// A Verdict is what the observers agree on. Those of two servers may differ for a moment.
type Verdict struct {
	// Down are the Nodes whose server does not answer: it has stopped or is frozen, or its host is silent.
	Down []string
	// Silent are the Nodes whose kernel does not answer.
	Silent []string
}

// IsDown reports whether a Node's server does not answer.
func (v Verdict) IsDown(node string) bool { return slices.Contains(v.Down, node) }

// IsSilent reports whether a Node's kernel does not answer.
func (v Verdict) IsSilent(node string) bool { return slices.Contains(v.Silent, node) }

// Judge returns a server's verdict. It names a Node only if this server and another observer have lost it, and none hears it.
func Judge(own Opinion, others []Heard) (v Verdict) {
	opinions := []Opinion{own}
	for _, other := range others {
		// The last word of an observer that is gone would hold up every verdict.
		if other.Age < opinionLife && other.Observer != own.Observer && own.server(other.Observer) != hostprobe.Silent {
			opinions = append(opinions, other.Opinion)
		}
	}
	for _, node := range slices.Sorted(maps.Keys(own.Hosts)) {
		if agree(opinions, node, Opinion.host) {
			v.Silent = append(v.Silent, node)
		}
	}
	for _, node := range slices.Sorted(maps.Keys(own.Servers)) {
		if agree(opinions, node, Opinion.server) {
			v.Down = append(v.Down, node)
		}
	}
	return v
}

func agree(opinions []Opinion, node string, state func(Opinion, string) hostprobe.State) bool {
	if state(opinions[0], node) != hostprobe.Silent {
		return false
	}
	lost := 0
	for _, o := range opinions {
		switch state(o, node) {
		case hostprobe.Answering:
			return false
		case hostprobe.Silent:
			lost++
		case hostprobe.Unheard:
		}
	}
	return lost >= minObservers
}

func (o Opinion) host(node string) hostprobe.State { return o.Hosts[node] }

// server does not wait for the slower probes of the server API once its host is silent.
func (o Opinion) server(node string) hostprobe.State {
	if o.Hosts[node] == hostprobe.Silent {
		return hostprobe.Silent
	}
	return o.Servers[node]
}

// WitnessOpinion is the second opinion that a server has gained by winning the witness against others at some times.
// It agrees with the server's own findings, but only on a silence that began about then.
func WitnessOpinion(won map[string]time.Time, hosts, servers map[string]Finding) Opinion {
	agree := func(findings map[string]Finding) States {
		states := States{}
		for node, at := range won {
			if f := findings[node]; f.State == hostprobe.Silent && f.Since.Before(at.Add(opinionLife)) {
				states[node] = hostprobe.Silent
			}
		}
		return states
	}
	return Opinion{Observer: "the witness", Hosts: agree(hosts), Servers: agree(servers)} // no Node has that name
}

// AgentsToObserve picks those that a cluster with a number of servers needs, out of the agents that have offered.
// It takes two, as one may be the host that dies.
func AgentsToObserve(servers int, offered []string, hosts States) []string {
	if !NeedsAgents(servers) {
		return nil
	}
	fit := slices.DeleteFunc(slices.Sorted(slices.Values(offered)), func(node string) bool { return hosts[node] != hostprobe.Answering })
	return fit[:min(len(fit), minObservers)]
}

// NeedsAgents reports whether the death of a server would leave too few to agree on it.
func NeedsAgents(servers int) bool { return servers <= minObservers }
