// Package reach finds out how far members' logs and backup stores go. It needs no quorum.
//
// Package resetplan compares the answers, so that a cluster goes on from the furthest of them.
package reach

import (
	"context"
	"fmt"
	"strings"
	"time"

	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/backup/store"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/recovery/resetplan"
)

// Route returns how far a server's log goes, and the timelines in its backup folder.
var Route = serverapi.Route[serverapi.None, []resetplan.Reach]{Path: "/v1/reach", Access: model.Servers}

const listTimeout = time.Minute

// OfLog returns how far the log in a folder goes. running is its member, or nil. It reports false
// if there is no log of the known cluster, or none that can be trusted.
func OfLog(folder etcd.Folder, known model.Roster, running *etcd.Member) (r resetplan.Reach, ok bool, err error) {
	name, err := folder.Name()
	if err != nil || !folder.HasLog() || folder.IsMarkedCorrupt() {
		return r, false, err
	}
	// After a reset, the folder may still hold the log of a member of the cluster before.
	self, ok := known.Members.ByName(name)
	if running != nil && running.ClusterID() == known.ClusterID {
		if listed, isListed := running.Listed().ByID(running.ID()); isListed {
			self, ok = listed, true
		}
	}
	if !ok || folder.HasTombstone() {
		return r, false, nil
	}
	r = resetplan.Reach{Epoch: known.Epoch, Cluster: known.ClusterID, Learner: self.Learner}
	if r.Term, r.Index, err = folder.LogEnd(); err != nil {
		return r, false, fmt.Errorf("read the member's log: %w", err)
	}
	if running != nil {
		applied := running.Applied()
		if r.Revision = running.Revision(); applied > 0 && applied < r.Index {
			r.Pending = r.Index - applied
		}
	}
	return r, true, nil
}

// OfStore returns how far each of a cluster's timelines goes in a store. It reads only the names of the files.
func OfStore(ctx context.Context, s store.Store, fingerprint string) (all []resetplan.Reach, err error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	catalog, err := backup.ReadCatalog(ctx, s)
	if err != nil {
		return nil, err
	}
	for timeline, end := range catalog.Ends(fingerprint) {
		all = append(all, resetplan.Reach{Store: Location(s), Epoch: timeline.Epoch, Cluster: timeline.Cluster, Revision: end.Revision})
	}
	return all, nil
}

// Location returns a store's, as --cluster-reset-restore-path takes it.
func Location(s store.Store) string {
	if folder, ok := s.(store.Folder); ok {
		return string(folder)
	}
	return strings.TrimSuffix(s.URL(""), "/")
}
