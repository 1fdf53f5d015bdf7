package server

import (
	"context"
	"errors"
	"net/http"
	"os"
	"sync"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/health"
	"quorate.dev/quorate/pkg/process"
	"quorate.dev/quorate/pkg/serverapi"
)

// runFenced runs nothing but the server API, which says where the cluster went.
func (s *server) runFenced(ctx context.Context) error {
	export, folder := s.migration.known.Get().Export, etcd.Folder{Dir: s.dir}
	s.migration.stopped.Stopped = true
	if name, err := folder.Name(); err == nil && folder.HasLog() && !folder.HasTombstone() {
		if term, index, err := folder.LogEnd(); err != nil {
			logrus.Warnf("Member %s cannot count towards the fence, as its log is unreadable: %v", name, err)
		} else {
			s.migration.stopped = serverapi.MigrationReport{Stopped: true, Member: name, Term: term, Index: index}
		}
	}
	gone := errors.New(export.Explain())
	mux := serverapi.NewMux(s.identity.authorities.ServerCA(), func(context.Context, serverapi.Access, serverapi.Caller) error { return gone }, func() error { return gone })
	mux.Refuse(gone)
	s.migrationRoutes(mux)
	serverapi.Identify.Serve(mux, func(context.Context, none) (serverapi.Server, error) { return s.self, nil })
	serverapi.GetReport.Serve(mux, func(context.Context, none) (health.Report, error) {
		known := s.cluster.Known()
		return health.FencedReport(known.ClusterID, known.Epoch, export.Explain()), nil
	})
	mux.Guard("GET "+serverapi.FinalSnapshotPath+export.ID, serverapi.Servers, serverapi.Stream(s.finalSnapshot()))

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	s.end = fail
	parts := process.NewGroup(fail)
	parts.Try(func(ctx context.Context) error { return s.serve(ctx, mux.Within(s.clusterID)) })
	parts.Run(s.followMigration)
	parts.Run(s.renewCertificates)
	logrus.Warnf("Serving nothing, as %s. `quorate migrate abort` undoes that, if the destination has never served.", gone)
	process.NotifyStatus(gone.Error())
	process.NotifyReady()
	<-ctx.Done()
	parts.Stop()
	if errors.Is(context.Cause(ctx), ErrRestart) {
		return ErrRestart
	}
	return process.Failure(ctx)
}

// finalSnapshot returns what opens the member's database, with its whole log applied.
func (s *server) finalSnapshot() func(context.Context) (*os.File, error) {
	var turn sync.Mutex
	return func(ctx context.Context) (*os.File, error) {
		turn.Lock()
		defer turn.Unlock()
		folder := etcd.Folder{Dir: s.dir}
		if err := folder.Check(ctx); errors.Is(err, etcd.ErrCorrupt) {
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
