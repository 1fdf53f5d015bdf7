package health

import "slices"

// A Log says how far the raft log of a server's member goes.
type Log struct {
	Node string `json:"node"`
	// Term and Index are those of its last entry.
	Term  uint64 `json:"term"`
	Index uint64 `json:"index"`
	// Revision is the last that the member has applied, or zero if it is not running.
	Revision int64 `json:"revision,omitempty"`
	Learner  bool  `json:"learner,omitempty"`
}

// WithLogs returns a report of a lost quorum that names the server to reset. logs begins with the furthest.
func (r Report) WithLogs(logs []Log) Report {
	r.Logs, r.Problems = logs, slices.Clone(r.Problems)
	if i := slices.Index(r.Problems, quorumProblem(r.Probed, nil)); i >= 0 {
		r.Problems[i] = quorumProblem(r.Probed, logs)
	}
	return r
}
