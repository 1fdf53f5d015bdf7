package health

import (
	"cmp"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/pki"
)

// A Reason names the step of a Progress in one word.
type Reason string

// The reasons that are about a rotation.
const (
	RotatingCAs        Reason = "RotatingCAs"
	RotatingSecretsKey Reason = "RotatingSecretsKey"
	// CARotationUnfinished lasts until the operator finishes or aborts a rotation of the CAs.
	CARotationUnfinished Reason = "CARotationUnfinished"
)

// Progress is how far the cluster has followed EtcdCluster's spec, as its leader finds.
type Progress struct {
	Generation int64        `json:"generation"`
	Size       int32        `json:"size,omitempty"`
	Version    string       `json:"version,omitempty"`
	Servers    []api.Server `json:"servers,omitempty"`
	// Reason and Message name the present step, and are empty once the spec is met.
	Reason  Reason `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
	// Halted is set if the next step needs an operator.
	Halted bool `json:"halted,omitempty"`
	// Rotation has the parts of Message during a rotation. A server of the last release leaves it out.
	Rotation *RotationStep `json:"rotation,omitempty"`
}

// A RotationStep is what the leader does or waits for in one phase of a rotation.
type RotationStep struct {
	CAPhase  pki.CAPhase  `json:"caPhase,omitempty"`
	KeyPhase pki.KeyPhase `json:"keyPhase,omitempty"`
	Message  string       `json:"message"`
}

// Rotating reports whether the step is one of a rotation that has work to do.
func (p *Progress) Rotating() bool { return p.Reason == RotatingCAs || p.Reason == RotatingSecretsKey }

func (p *Progress) fill(s *api.Status) {
	s.ObservedGeneration, s.DesiredVoters, s.Version, s.Servers = p.Generation, p.Size, p.Version, p.Servers
	c := condition(api.ConditionProgressing, p.Reason != "", cmp.Or(string(p.Reason), "Complete"), cmp.Or(p.Message, "the cluster is as its spec says"))
	c.ObservedGeneration = p.Generation
	s.Conditions = append(s.Conditions, c)
}
