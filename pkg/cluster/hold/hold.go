// Package hold is the call with which a leader has the other servers hold their writes for a hand-over.
package hold

import (
	"time"

	"quorate.dev/quorate/pkg/cluster/serverapi"
)

// Request says how long the leader expects to need. Release v0.1 neither sends that nor reads it.
type Request struct {
	Limit time.Duration `json:"limit,omitempty"`
}

// Route is serverapi.Hold with a Request.
var Route = serverapi.Route[Request, serverapi.None]{Path: serverapi.Hold.Path, Access: serverapi.Hold.Access}
