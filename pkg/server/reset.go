package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"sync"
	"time"

	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/failpoint"
	"quorate.dev/quorate/pkg/membership"
	"quorate.dev/quorate/pkg/serverapi"
)

// reset turns this server's member into a cluster of one.
func (s *server) reset(ctx context.Context, out io.Writer) error {
	folder := etcd.Folder{Dir: s.dir}
	id, err := loadIdentity(s.dir)
	if errors.Is(err, errNoIdentity) {
		return fmt.Errorf("data dir %s holds no cluster to reset; give the --data-dir of a server that was a voter", s.dir)
	} else if err != nil {
		return err
	}
	known, err := datadir.ReadJSON[serverapi.Standing](s.dir.Peers())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := id.check(s.cfg); err != nil {
		return err
	}
	if id.state.Reset != 0 && id.state.Reset == known.ClusterID {
		// Left in a config file, the flag would otherwise reset at every restart.
		return errors.New("this server has been reset and not started since; start it without --cluster-reset")
	}
	if _, err := folder.Unstage(known.ClusterID); err != nil {
		return err
	}
	switch {
	case !folder.HasLog():
		return errors.New("this server has no etcd member to reset from; reset on a server that was a voter")
	case folder.HasTombstone():
		return etcd.ErrWasRemoved
	}
	if known, err = s.lastStanding(ctx); err != nil {
		return err
	}
	if err := folder.Check(ctx); errors.Is(err, etcd.ErrCorrupt) {
		return fmt.Errorf("this member's data is %w; reset on another voter", err)
	} else if err != nil {
		return err
	}

	scratch, remove, err := folder.Scratch()
	if err != nil {
		return err
	}
	defer remove()
	database, revision, err := folder.Salvage(ctx, scratch)
	if err != nil {
		return err
	}
	_, _ = fmt.Fprintf(out, "Kept this member's data, up to revision %d.\n", revision)
	return s.refound(out, id, known, database, revision)
}

// lastStanding returns the cluster as this server remembers it, with the highest
// epoch that any server knows. It refuses to split a cluster that is alive.
func (s *server) lastStanding(ctx context.Context) (serverapi.Standing, error) {
	known, err := datadir.ReadJSON[serverapi.Standing](s.dir.Peers())
	others := known.URLs(s.cfg.Name)
	if errors.Is(err, fs.ErrNotExist) || (err == nil && len(others) == 0) {
		return known, nil
	} else if err != nil {
		return known, err
	}
	client, err := serverapi.NewClient(s.dir)
	if err != nil {
		return known, err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, 4*time.Second)
	defer cancel()
	for url, theirs := range serverapi.GetStanding.CallAll(ctx, client, others, none{}) {
		if theirs.Epoch >= known.Epoch {
			return known, fmt.Errorf("%s still has a quorum, and a reset would lose the writes that it has acknowledged; start this server without --cluster-reset, or stop the others first", url)
		}
	}
	ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	var moves []serverapi.Migration
	var asking sync.WaitGroup
	asking.Go(func() {
		for _, theirs := range serverapi.Locate.CallAll(ctx, client, others, "") {
			moves = append(moves, theirs.Migration)
		}
	})
	for _, theirs := range serverapi.Recall.CallAll(ctx, client, others, none{}) {
		known.Epoch = max(known.Epoch, theirs.Epoch)
	}
	asking.Wait()
	return known, s.checkNotFenced(moves...)
}

// replaceMember makes a database the only member of the next epoch's cluster.
func (s *server) replaceMember(id *identity, known serverapi.Standing, database string, revision int64) (staged etcd.Staged, aside string, err error) {
	folder := etcd.Folder{Dir: s.dir}
	if staged, err = folder.Stage(database, revision, s.cfg.Name, etcd.PeerURL(s.cfg.IP()), time.Now()); err != nil {
		return staged, "", err
	}
	failpoint.Reach("reset-staged")
	id.state.Reset, id.state.Founding = staged.Cluster, false
	if err := cmp.Or(id.saveState(), datadir.Remove(s.dir.StayOut())); err != nil {
		return staged, "", err
	}
	// This write decides. Before it a start discards the staged member; after it, a start puts that in place.
	known.Epoch, known.ClusterID, known.Members = known.Epoch+1, staged.Cluster, membership.Members{staged.Member}
	if err := datadir.WriteJSON(s.dir.Peers(), known); err != nil {
		return staged, "", err
	}
	failpoint.Reach("reset-decided")
	aside, err = folder.Unstage(staged.Cluster)
	return staged, aside, err
}

// refound is replaceMember for an operator, who is told what comes next.
func (s *server) refound(out io.Writer, id *identity, known serverapi.Standing, database string, revision int64) error {
	staged, aside, err := s.replaceMember(id, known, database, revision)
	if err != nil {
		return err
	}
	_, _ = fmt.Fprintf(out, "This server is now a cluster of one: member %s at %s, epoch %d, starting at revision %d.\n", staged.Member.Name, s.cfg.IP(), known.Epoch+1, staged.Revision)
	if aside != "" {
		_, _ = fmt.Fprintf(out, "Its former data is in %s.\n", aside)
	}
	_, _ = fmt.Fprintln(out, "Start it without --cluster-reset, and then the other servers, which rejoin by themselves.")
	_, _ = fmt.Fprintln(out, "If EtcdCluster declares a size or a version, spec.paused is set, and they wait as standbys until you clear it.")
	if others := known.URLs(s.cfg.Name); len(others) > 0 {
		_, _ = fmt.Fprintf(out, "Warning: %s learn of the reset only from this server. If a majority of them runs and cannot reach it, they carry on as the old cluster, and what they accept is dropped once they can.\n", strings.Join(others, ", "))
	}
	return nil
}
