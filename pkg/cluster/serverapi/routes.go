// Package serverapi is the API on port 9345: its routes, the guards before
// them, and their client. What the routes do is up to whoever serves them.
//
// A joiner presents a token. Servers that have joined present a certificate
// from etcd's peer CA, which only servers hold and Kubernetes cannot issue.
package serverapi

import (
	"time"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// A Route is a POST of a JSON In, answered with a JSON Out.
type Route[In, Out any] struct {
	Path   string
	Access model.Access
}

// None is the body of a request or reply that has nothing to say.
type None struct{}

// The routes.
var (
	// Admit checks a new server and hands it the cluster's secrets. It changes nothing.
	Admit = Route[JoinRequest, Admission]{"/v1/admit", model.ServerToken}
	// Identify says which server answers.
	Identify = Route[None, model.Server]{"/v1/identity", model.Servers}
	// GetRoster returns the cluster as a quorum has it.
	GetRoster = Route[None, model.Roster]{"/v1/standing", model.Servers}
	// Submit puts requests to the leader.
	Submit = Route[MemberRequest, MemberReply]{"/v1/membership", model.Servers}
	// Recall returns the cluster as the server remembers it, quorum or not.
	Recall = Route[None, model.Roster]{"/v1/recall", model.Servers}
	// GetReport returns the cluster's health, as the server finds it now.
	GetReport = Route[None, health.Report]{"/v1/status", model.Servers}
	// Describe returns what only that server knows.
	Describe = Route[None, Description]{"/v1/description", model.Servers}
	// RescanBackups has the server look at its stores again.
	RescanBackups = Route[None, None]{"/v1/backups/rescan", model.Servers}
	// PrepareRelease has the server fetch and verify a release, and says how far it is.
	PrepareRelease = Route[release.Target, release.Report]{"/v1/release/prepare", model.Servers}
	// StartRelease restarts the server as a release that it has prepared.
	StartRelease = Route[release.Target, None]{"/v1/release/start", model.Servers}
	// Defragment defragments the server's member.
	Defragment = Route[quorum.ID, None]{"/v1/member/defragment", model.Servers}
	// RotateToken replaces a token on all servers.
	RotateToken = Route[model.Password, None]{"/v1/token/rotate", model.Servers}
	// CheckToken says whether a password is the present one.
	CheckToken = Route[model.Password, bool]{"/v1/token/check", model.Servers}
	// Hold holds the writes of the server's member, for a hand-over.
	Hold = Route[HoldRequest, None]{"/v1/member/hold", model.Servers}
	// Drain sends the clients of a member elsewhere, before its removal.
	Drain = Route[quorum.ID, None]{"/v1/member/drain", model.Servers}
)

// Description is a server's own share of a health report.
type Description struct {
	Backups health.Backups `json:"backups"`
	// Progress comes from the leader alone.
	Progress *health.Progress `json:"progress,omitempty"`
	// Problems are those of the server's programs, certificates and disk.
	Problems []api.ServerProblem `json:"problems,omitempty"`
	// VIPs are the server's --api-vip addresses, with their holders as it last read them.
	VIPs []api.VIP `json:"vips,omitempty"`
	// Witness is the one that the server is to use.
	Witness api.WitnessSpec `json:"witness,omitzero"`
	// CrashLoop is the server's status text while it waits for its API server and one of its programs keeps crashing.
	CrashLoop string `json:"crashLoop,omitempty"`
}

// JoinRequest introduces a server that wants to join.
type JoinRequest struct {
	Node string `json:"node"`
	ID   string `json:"id"`
	// Hosts are the names and addresses that its certificates will carry. A server that only fetches rotated keys sends none.
	Hosts []string `json:"hosts,omitempty"`
	// Disable holds its --disable. It is nil if that is not known.
	Disable []config.Addon `json:"disable,omitzero"`
}

// HoldRequest says how long the leader expects to need for a hand-over.
type HoldRequest struct {
	Limit time.Duration `json:"limit,omitempty"`
}

// Admission is all that a server needs in order to join.
type Admission struct {
	Secrets  model.Secrets `json:"secrets"`
	Settings config.Shared `json:"settings"`
	Roster   model.Roster  `json:"standing"`
}

// MemberRequest carries requests to the leader.
type MemberRequest struct {
	Requests []quorum.Request `json:"requests,omitempty"`
	// Learner, if set, reports its Progress.
	Learner  quorum.ID       `json:"learner,omitempty"`
	Progress quorum.Progress `json:"progress,omitzero"`
	// DryRun asks what would be done.
	DryRun bool `json:"dryRun,omitempty"`
	// Forwarded is set once a server has passed it on, so that none does again.
	Forwarded bool `json:"forwarded,omitempty"`
}

// MemberReply is the leader's reply to a MemberRequest.
type MemberReply struct {
	// Verdicts has one entry for each request.
	Verdicts []quorum.Verdict `json:"verdicts,omitempty"`
	// Steps were taken, or in a dry run would be.
	Steps []quorum.Step `json:"steps,omitempty"`
	// Before and After are the members, with their health, around those steps.
	Before quorum.Members `json:"before,omitempty"`
	After  quorum.Members `json:"after,omitempty"`
}
