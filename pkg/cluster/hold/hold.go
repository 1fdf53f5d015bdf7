// Package hold is the call with which a leader has the other servers hold their writes for a hand-over.
package hold

import "quorate.dev/quorate/pkg/cluster/serverapi"

// Request is serverapi.HoldRequest.
type Request = serverapi.HoldRequest

// Route is serverapi.Hold.
var Route = serverapi.Hold
