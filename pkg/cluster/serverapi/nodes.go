package serverapi

import (
	"net/netip"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster/model"
)

// The routes for agents.
var (
	// Reserve checks that a node name is free, and changes nothing.
	Reserve = Route[NodeRequest, None]{"/v1/agent/check", model.AgentToken}
	// Enrol binds a node name to a password, and issues the node's certificates.
	Enrol = Route[NodeRequest, NodeGrant]{"/v1/agent/enrol", model.AgentToken}
	// Renew issues them again.
	Renew = Route[NodeRequest, NodeGrant]{"/v1/agent/renew", model.NodePassword}
	// ListServers returns the cluster's servers.
	ListServers = Route[KnownExport, []model.Server]{"/v1/agent/servers", model.NodePassword}
)

// KnownExport is what an agent tells the server that it asks.
type KnownExport struct {
	// Export is the ID of the move that it knows of.
	Export string `json:"export,omitempty"`
}

// NodeRequest asks for a node's certificates.
type NodeRequest struct {
	Node     string       `json:"node"`
	Password string       `json:"password"`
	IPs      []netip.Addr `json:"ips"`
	// PublicKey is in PKIX form. The private key never leaves the node.
	PublicKey []byte `json:"publicKey"`
}

// NodeGrant is all that a node needs in order to run Pods.
type NodeGrant struct {
	ServerCA []byte                      `json:"serverCA"`
	ClientCA []byte                      `json:"clientCA"`
	Certs    map[datadir.NodeCert][]byte `json:"certs"`
	Settings config.Shared               `json:"settings"`
	Servers  []model.Server              `json:"servers"`
	// CAHashes are those of the cluster's server CAs, from its first to the one that issues.
	CAHashes []string `json:"caHashes,omitempty"`
	// ByServerToken is set if the agent presented the server token.
	ByServerToken bool `json:"byServerToken,omitempty"`
}
