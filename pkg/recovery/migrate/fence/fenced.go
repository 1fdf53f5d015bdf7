package fence

import (
	"context"
	"errors"
	"net/http"
	"os"
	"sync"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd"
)

// FencedRoutes returns the whole server API of a fenced server, whose member is not running.
// It says where the cluster went, and hands out the member's final snapshot.
func (f *Fence) FencedRoutes(self model.Server, serverCA []byte) *serverapi.Mux {
	f.mu.Lock()
	defer f.mu.Unlock()
	export, folder := f.known.Export, etcd.Folder{Dir: f.Dir}
	f.stopped = stoppedReport(folder)

	gone := errors.New(export.Explain())
	refuse := func(context.Context, model.Access, serverapi.Caller) error { return gone }
	mux := serverapi.NewMux(serverCA, refuse, func() error { return gone })
	mux.Refuse(gone)
	f.Serve(mux)
	serverapi.Identify.Serve(mux, func(context.Context, serverapi.None) (model.Server, error) { return self, nil })
	serverapi.GetReport.Serve(mux, func(context.Context, serverapi.None) (health.Report, error) {
		known := f.Cluster()
		return health.FencedReport(known.ClusterID, known.Epoch, export.Explain()), nil
	})
	mux.Guard("GET "+serverapi.FinalSnapshotPath+export.ID, model.Servers, serverapi.Stream(finalSnapshot(folder)))
	return mux
}

// stoppedReport names the member only if it counts towards the fenced majority.
func stoppedReport(folder etcd.Folder) serverapi.MigrationReport {
	name, err := folder.Name()
	if err != nil || !folder.HasLog() || folder.HasTombstone() || folder.IsMarkedCorrupt() {
		return serverapi.MigrationReport{Stopped: true}
	}
	term, index, err := folder.LogEnd()
	if err != nil {
		logrus.Warnf("Member %s cannot count towards the fence, as its log is unreadable: %v", name, err)
		return serverapi.MigrationReport{Stopped: true}
	}
	return serverapi.MigrationReport{Stopped: true, Member: name, Term: term, Index: index}
}

// finalSnapshot returns what opens the member's database, with its whole log applied.
func finalSnapshot(folder etcd.Folder) func(context.Context) (*os.File, error) {
	var turn sync.Mutex
	return func(ctx context.Context) (*os.File, error) {
		turn.Lock()
		defer turn.Unlock()
		if _, err := folder.Verify(ctx); errors.Is(err, etcd.ErrCorrupt) {
			return nil, serverapi.Errorf(http.StatusConflict, "its data is %v", err)
		} else if err != nil {
			return nil, err
		}
		scratch, remove, err := folder.Scratch()
		if err != nil {
			return nil, err
		}
		defer remove()
		database, _, err := folder.Salvage(ctx, scratch)
		if errors.Is(err, etcd.ErrWasRemoved) || errors.Is(err, etcd.ErrIsLearner) {
			return nil, serverapi.Errorf(http.StatusConflict, "its member is no voter")
		} else if err != nil {
			return nil, err
		}
		return os.Open(database)
	}
}
