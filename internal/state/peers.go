package state

import (
	"reflect"
	"time"

	"quorate.dev/quorate/internal/epoch"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/serverapi"
)

// Peers reads the cluster as the server last knew it.
func Peers(dir datadir.Dir) (serverapi.Standing, error) {
	return readOptional[serverapi.Standing](dir.Peers())
}

// Epochs reads what the server knows of its cluster's last reset, and of rivals.
func Epochs(dir datadir.Dir) (epoch.Record, error) { return readOptional[epoch.Record](dir.Epochs()) }

// servedPrecision is how far ServedUntil may be behind on disk, which saves a write every few seconds.
const servedPrecision = time.Minute

// PeerFiles writes the two files of a running server that change with its cluster. It is not for concurrent use.
type PeerFiles struct {
	dir datadir.Dir
	// peers and epochs are what the files hold.
	peers  serverapi.Standing
	epochs epoch.Record
}

// OpenPeerFiles reads the files, and returns what writes them.
func OpenPeerFiles(dir datadir.Dir) (f *PeerFiles, peers serverapi.Standing, epochs epoch.Record, err error) {
	if peers, err = Peers(dir); err == nil {
		epochs, err = Epochs(dir)
	}
	return &PeerFiles{dir, peers, epochs}, peers, epochs, err
}

// Save writes whichever file differs from its argument, also because an earlier write has failed.
// The peers go last: theirs is the write that moves a server to another cluster.
func (f *PeerFiles) Save(peers serverapi.Standing, epochs epoch.Record) error {
	if epochs.Cluster == f.epochs.Cluster && epochs.ServedUntil.Sub(f.epochs.ServedUntil).Abs() < servedPrecision {
		epochs.ServedUntil = f.epochs.ServedUntil
	}
	if !reflect.DeepEqual(epochs, f.epochs) {
		if err := datadir.WriteJSON(f.dir.Epochs(), epochs); err != nil {
			return err
		}
		f.epochs = epochs
	}
	if !reflect.DeepEqual(peers, f.peers) {
		if err := datadir.WriteJSON(f.dir.Peers(), peers); err != nil {
			return err
		}
		f.peers = peers
	}
	return nil
}
