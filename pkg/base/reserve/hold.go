package reserve

import "quorate.dev/quorate/pkg/base/datadir"

// A Hold lists the volumes whose Pods are stopped.
type Hold struct {
	Folders []string `json:"folders"`
	// Until is about the free space at which it ends, in bytes.
	Until int64 `json:"until"`
}

// HoldFile holds the Hold of a server.
func HoldFile(dir datadir.Dir) string { return dir.Path("server", "volumes-held.json") }

// Held returns the Hold of dir's server, which is empty if there is none.
func Held(dir datadir.Dir) Hold {
	hold, _ := datadir.ReadJSON[Hold](HoldFile(dir)) // a volume that goes on growing is found again
	return hold
}
