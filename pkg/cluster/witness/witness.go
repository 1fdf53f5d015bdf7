// Package witness is the tie-breaker between two voters: the host that keeps its record, and how servers reach that
// host or the object in S3 that takes its place. Package pairing has the rules.
//
// A named witness serves a certificate of its own, which it gives the servers when it announces itself. It answers only
// callers with a certificate from etcd's peer CA. So it needs no key of the cluster's, and gets none.
package witness

import (
	"errors"
	"fmt"
	"io/fs"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/cluster/witness/pairing"
	"quorate.dev/quorate/pkg/etcd"
)

// Port is where an agent serves as the witness.
const Port = 9345

// Trust is all that a witness knows of its cluster. None of it is secret.
type Trust struct {
	// Serial is that of the keys, which orders what two servers say during a rotation.
	Serial   int64    `json:"serial,omitempty"`
	ServerCA []byte   `json:"serverCA,omitempty"`
	PeerCA   []byte   `json:"peerCA,omitempty"`
	Servers  []string `json:"servers,omitempty"`
}

// tagged is a record, with the tag that it has or is to replace.
type tagged struct {
	Record pairing.Record `json:"record"`
	Tag    string         `json:"tag"`
}

// The routes of a named witness. A server tells it about the cluster whenever it reads.
var (
	read = serverapi.Route[Trust, tagged]{Path: "/v1/witness/read", Access: model.Servers}
	swap = serverapi.Route[tagged, serverapi.None]{Path: "/v1/witness/swap", Access: model.Servers}
)

// Load returns the pairing that a member has last saved.
func Load(folder etcd.Folder) (pairing.Saved, error) {
	saved, err := datadir.ReadJSON[pairing.Saved](folder.Pairing())
	switch {
	case errors.Is(err, fs.ErrNotExist), err == nil && saved == pairing.Saved{Format: pairing.Format}:
		return pairing.Saved{}, nil
	case err == nil && saved.Format != pairing.Format:
		err = errFormat(folder.Pairing(), saved.Format)
	}
	if err != nil {
		return pairing.Saved{}, err
	}
	return saved, nil
}

// Save replaces it, durably.
func Save(folder etcd.Folder, saved pairing.Saved) error {
	saved.Format = pairing.Format
	return datadir.WriteJSON(folder.Pairing(), saved)
}

func errFormat(path string, format int) error {
	return fmt.Errorf("%s has format %d and this quorate reads format %d; run the release that wrote it, or a later one", path, format, pairing.Format)
}
