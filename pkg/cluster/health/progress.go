package health

import (
	"cmp"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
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
}

// Rotating reports whether the step is one of a rotation that has work to do.
func (p *Progress) Rotating() bool { return p.Reason == RotatingCAs || p.Reason == RotatingSecretsKey }

func (p *Progress) fill(s *api.Status) {
	s.ObservedGeneration, s.DesiredVoters, s.Version, s.Servers = p.Generation, p.Size, p.Version, p.Servers
	c := condition(api.ConditionProgressing, p.Reason != "", cmp.Or(string(p.Reason), "Complete"), cmp.Or(p.Message, "the cluster is as its spec says"))
	c.ObservedGeneration = p.Generation
	s.Conditions = append(s.Conditions, c)
}
