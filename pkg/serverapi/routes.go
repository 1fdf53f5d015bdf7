// Package serverapi is the API on port 9345: its routes, the guards before
// them, and their client. What the routes do is up to whoever serves them.
//
// A joiner presents a token. Servers that have joined present a certificate
// from etcd's peer CA, which only servers hold and Kubernetes cannot issue.
package serverapi

import (
	"net/netip"
	"slices"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/config"
	"quorate.dev/quorate/pkg/health"
	"quorate.dev/quorate/pkg/membership"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/release"
)

// TLSName is in every server's certificate, and clients verify it in place of
// the address that they dial, which may be a load balancer's. No Node can have
// this name, so no kubelet's certificate carries it.
const TLSName = "_server.quorate.internal"

// Access says who may call a route.
type Access string

// The kinds of caller. Servers may call every route.
const (
	Servers      Access = "certificate"
	ServerToken  Access = "server"
	AgentToken   Access = "agent"
	MetricsToken Access = "metrics"
	Anyone       Access = "anyone"
	// NodePassword is for an agent that has enrolled. Its user is its Node's name.
	NodePassword Access = "node"
)

// A Route is a POST of a JSON In, answered with a JSON Out.
type Route[In, Out any] struct {
	Path   string
	Access Access
}

// None is the body of a request or reply that has nothing to say.
type None struct{}

// The routes.
var (
	// Admit checks a new server and hands it the cluster's secrets. It changes nothing.
	Admit = Route[Application, Admission]{"/v1/admit", ServerToken}
	// Identify says which server answers.
	Identify = Route[None, Server]{"/v1/identity", Servers}
	// GetStanding returns the cluster as a quorum has it.
	GetStanding = Route[None, Standing]{"/v1/standing", Servers}
	// Submit puts requests to the leader.
	Submit = Route[Submission, Ruling]{"/v1/membership", Servers}
	// Recall returns the cluster as the server remembers it, quorum or not.
	Recall = Route[None, Standing]{"/v1/recall", Servers}
	// GetReport returns the cluster's health, as the server finds it now.
	GetReport = Route[None, health.Report]{"/v1/status", Servers}
	// Describe returns what only that server knows.
	Describe = Route[None, Description]{"/v1/description", Servers}
	// RescanBackups has the server look at its stores again.
	RescanBackups = Route[None, None]{"/v1/backups/rescan", Servers}
	// PrepareRelease has the server fetch and verify a release, and says how far it is.
	PrepareRelease = Route[release.Target, release.Report]{"/v1/release/prepare", Servers}
	// StartRelease restarts the server as a release that it has prepared.
	StartRelease = Route[release.Target, None]{"/v1/release/start", Servers}
	// Defragment defragments the server's member.
	Defragment = Route[membership.ID, None]{"/v1/member/defragment", Servers}
	// RotateToken replaces a token on all servers.
	RotateToken = Route[Password, None]{"/v1/token/rotate", Servers}
	// CheckToken says whether a password is the present one.
	CheckToken = Route[Password, bool]{"/v1/token/check", Servers}
	// Hold holds the writes of the server's member, for a hand-over.
	Hold = Route[None, None]{"/v1/member/hold", Servers}
	// Drain sends the clients of a member elsewhere, before its removal.
	Drain = Route[membership.ID, None]{"/v1/member/drain", Servers}
)

// Server is a server's entry in the cluster's registry.
type Server struct {
	Node string `json:"node"`
	// ID is its data dir's. It tells a restart from another server with the same name.
	ID  string `json:"id"`
	URL string `json:"url"`
	// Cluster is the cluster that it registered in. After a reset, older entries
	// may lead to servers that still hold the old data.
	Cluster membership.ID `json:"cluster"`
	// API is the address of its Kubernetes API server, if it runs one.
	API string `json:"api,omitempty"`
	// Member is the name of its latest member.
	Member string `json:"member,omitempty"`
	// Version, Kubernetes and Etcd are those of its binary.
	Version    string `json:"version"`
	Kubernetes string `json:"kubernetes,omitempty"`
	Etcd       string `json:"etcd,omitempty"`
	// OnTrial is set while that binary may still be dropped for the one before.
	OnTrial bool `json:"onTrial,omitempty"`
	// Retired is set while it may not join etcd.
	Retired bool `json:"retired,omitempty"`
	// Metrics is set if its API server, should it run one, can answer the metrics API.
	Metrics bool `json:"metrics,omitempty"`
	// Secrets says how it writes those.
	Secrets SecretsState `json:"secrets,omitzero"`
}

// Versions returns those of the server's binary.
func (s Server) Versions() release.Versions {
	return release.Versions{Quorate: s.Version, Kubernetes: s.Kubernetes, Etcd: s.Etcd}
}

// Description is a server's own share of a health report.
type Description struct {
	Backups health.Backups `json:"backups"`
	// Progress comes from the leader alone.
	Progress *health.Progress `json:"progress,omitempty"`
	// Problems are those of the server's programs, certificates and disk.
	Problems []api.ServerProblem `json:"problems,omitempty"`
	// VIPs are the server's --api-vip addresses, with their holders as it last read them.
	VIPs []api.VIP `json:"vips,omitempty"`
}

// Settings are those that all servers of a cluster must share.
type Settings struct {
	ClusterCIDRs      []netip.Prefix        `json:"clusterCIDRs"`
	ServiceCIDRs      []netip.Prefix        `json:"serviceCIDRs"`
	ClusterDNS        []netip.Addr          `json:"clusterDNS"`
	ClusterDomain     string                `json:"clusterDomain"`
	NodePortRange     string                `json:"nodePortRange"`
	Flannel           config.FlannelBackend `json:"flannel"`
	SecretsEncryption bool                  `json:"secretsEncryption"`
	// CopyOf is the CA fingerprint of the cluster that this one is a copy of, if any.
	CopyOf string `json:"copyOf,omitempty"`
	// FoundedWithAddons is set in a cluster whose add-ons are on unless they are disabled.
	FoundedWithAddons bool `json:"foundedWithAddons,omitempty"`
	// FoundedEncrypting is set in a cluster that has encrypted its Secrets from the first.
	FoundedEncrypting bool `json:"foundedEncrypting,omitempty"`
	// FromK3s is set in a cluster that was taken over from K3s.
	FromK3s bool `json:"fromK3s,omitempty"`
}

// Secrets are what a server needs beyond etcd's contents to be part of a cluster.
type Secrets struct {
	pki.Authorities
	Tokens Tokens `json:"tokens"`
}

// Application introduces a server that wants to join.
type Application struct {
	Node string `json:"node"`
	ID   string `json:"id"`
}

// Admission is all that a server needs in order to join.
type Admission struct {
	Secrets  Secrets  `json:"secrets"`
	Settings Settings `json:"settings"`
	Standing Standing `json:"standing"`
}

// Standing is a cluster's list of members and servers.
type Standing struct {
	// Epoch counts the resets. Each makes a new ClusterID.
	Epoch     uint64             `json:"epoch"`
	ClusterID membership.ID      `json:"clusterID"`
	Members   membership.Members `json:"members"`
	Servers   []Server           `json:"servers"`
	// Origin is the export from which the cluster was restored, if any.
	Origin string `json:"origin,omitempty"`
}

// Submission carries requests to the leader.
type Submission struct {
	Requests []membership.Request `json:"requests,omitempty"`
	// Learner, if set, reports its Progress.
	Learner  membership.ID       `json:"learner,omitempty"`
	Progress membership.Progress `json:"progress,omitzero"`
	// DryRun asks what would be done.
	DryRun bool `json:"dryRun,omitempty"`
	// Forwarded is set once a server has passed it on, so that none does again.
	Forwarded bool `json:"forwarded,omitempty"`
}

// Ruling is the leader's reply to a Submission.
type Ruling struct {
	// Verdicts has one entry for each request.
	Verdicts []membership.Verdict `json:"verdicts,omitempty"`
	// Steps were taken, or in a dry run would be.
	Steps []membership.Step `json:"steps,omitempty"`
	// Before and After are the members, with their health, around those steps.
	Before membership.Members `json:"before,omitempty"`
	After  membership.Members `json:"after,omitempty"`
}

// URLs returns the servers' URLs, without that of the named Node.
func (s Standing) URLs(except string) (urls []string) {
	for _, e := range s.Servers {
		if e.Node != except {
			urls = append(urls, e.URL)
		}
	}
	return urls
}

// Current returns the servers that have registered since the last reset.
func (s Standing) Current() []Server {
	return slices.DeleteFunc(slices.Clone(s.Servers), func(e Server) bool { return e.Cluster != s.ClusterID })
}

// Serving returns the servers to send clients to. Retired ones are about to be
// switched off, and count only while no other has a Kubernetes API.
func (s Standing) Serving() []Server {
	staying := slices.DeleteFunc(s.Current(), func(e Server) bool { return e.Retired })
	if slices.ContainsFunc(staying, func(e Server) bool { return e.API != "" }) {
		return staying
	}
	return s.Current()
}

// Reached returns the versions that all servers run for good. It is the zero value while one is on trial.
func (s Standing) Reached() release.Versions {
	var all []release.Versions
	for _, e := range s.Serving() {
		if e.OnTrial {
			return release.Versions{}
		}
		all = append(all, e.Versions())
	}
	return release.Lowest(all...)
}

// Equal reports whether two lists are the same.
func (s Standing) Equal(o Standing) bool {
	return s.Epoch == o.Epoch && s.ClusterID == o.ClusterID && slices.Equal(s.Members, o.Members) && slices.Equal(s.Servers, o.Servers)
}
