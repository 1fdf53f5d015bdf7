package k3s

import (
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
)

// Audience is the one that K3s's service account tokens have beside their issuer.
const Audience = "k3s"

// Origin is what the first host of a takeover leaves for the others.
type Origin struct {
	// Revision is the last of K3s's that was taken over.
	Revision int64 `json:"revision"`
	// Each host moves its volumes from VolumesFrom to VolumesTo, as the PersistentVolumes have been told.
	VolumesFrom string `json:"volumesFrom"`
	VolumesTo   string `json:"volumesTo"`
	// Left are the paths of volumes that stay in K3s's data dir.
	Left []string `json:"left,omitempty"`
	// K3s's agents have these two settings from their servers.
	DisableKubeProxy bool `json:"disableKubeProxy,omitempty"`
	FlannelIPv6Masq  bool `json:"flannelIPv6Masq,omitempty"`
	// Names are those by which clients knew K3s's API.
	Names []string `json:"names,omitempty"`
}

// OriginRecord exists in a cluster that was K3s's.
var OriginRecord = cluster.Record[Origin](cluster.Prefix + "k3s")

// Welcome is the answer to a host that is about to follow.
type Welcome struct {
	Origin   Origin        `json:"origin"`
	Settings config.Shared `json:"settings"`
}

// Follow changes nothing, so a host can call it while K3s still runs there. A server calls FollowAsServer, which also checks its token.
var (
	Follow         = serverapi.Route[serverapi.None, Welcome]{Path: "/v1/agent/k3s", Access: model.AgentToken}
	FollowAsServer = serverapi.Route[serverapi.None, Welcome]{Path: "/v1/k3s", Access: model.ServerToken}
)
