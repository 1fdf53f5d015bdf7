package health

import (
	"cmp"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
)

// Progress is how far the cluster has followed EtcdCluster's spec, as its leader finds.
type Progress struct {
	Generation int64        `json:"generation"`
	Size       int32        `json:"size,omitempty"`
	Version    string       `json:"version,omitempty"`
	Servers    []api.Server `json:"servers,omitempty"`
	// Reason and Message name the present step, and are empty once the spec is met.
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
	// Halted is set if the next step needs an operator.
	Halted bool `json:"halted,omitempty"`
}

func (p *Progress) fill(s *api.Status) {
	s.ObservedGeneration, s.DesiredVoters, s.Version, s.Servers = p.Generation, p.Size, p.Version, p.Servers
	c := condition(api.ConditionProgressing, p.Reason != "", cmp.Or(p.Reason, "Complete"), cmp.Or(p.Message, "the cluster is as its spec says"))
	c.ObservedGeneration = p.Generation
	s.Conditions = append(s.Conditions, c)
}
