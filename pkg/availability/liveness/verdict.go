// Package liveness finds out which servers and which hosts have stopped answering, by the word of two observers or more.
package liveness

import "slices"

// A Verdict is what the observers agree on. Each server works out its own, and they may differ for a moment.
type Verdict struct {
	// Down are the Nodes whose server does not answer: it has stopped or is frozen, or its host is silent.
	Down []string
	// Silent are the Nodes whose kernel does not answer.
	Silent []string
}

// IsDown reports whether a Node's server does not answer.
func (v Verdict) IsDown(node string) bool { return slices.Contains(v.Down, node) }
