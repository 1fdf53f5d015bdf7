package takeover

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/failpoint"
	"quorate.dev/quorate/pkg/base/limited"
	"quorate.dev/quorate/pkg/base/listing"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/offline"
	"quorate.dev/quorate/pkg/kube/objects"
)

var errNoTakeover = errors.New("no takeover is under way on this host; after one with --no-install, stop and start the services yourself")

// Commit ends the time in which a host can be rolled back.
func Commit(ctx context.Context, o Options) error {
	return with(o, func(r *run) error {
		j := r.journal
		switch {
		case j.Format == 0:
			return errNoTakeover
		case j.RollingBack || !isWritten(r.dir) || !j.Committed && property(ctx, j.Role.service(), "SubState") != "running":
			return errors.New("quorate is not running here, so K3s may still be needed; finish the takeover or the rollback first")
		}
		j.Committed = true
		if err := datadir.WriteJSON(journalFile, j); err != nil {
			return err
		}
		if r.say("Committed."); len(j.Needs) > 0 {
			r.say("Warning: these are in K3s's folders, or name files there. Its uninstaller deletes those, so move them first:\n  - %s", strings.Join(j.Needs, "\n  - "))
		}
		r.say("K3s's uninstaller also deletes /var/lib/kubelet and the Pods' network, so stop quorate's Pods while it runs:")
		r.say("  quorate-killall.sh && %s-uninstall.sh; systemctl start %s", strings.TrimSuffix(j.Unit, ".service"), j.Role.service())
		return nil
	})
}

// Rollback stops quorate on this host, and starts K3s on its own data again.
func Rollback(ctx context.Context, o Options) error {
	return with(o, func(r *run) error {
		switch j := r.journal; {
		case j.Format == 0:
			return errNoTakeover
		case j.Committed:
			return errors.New("the takeover was committed, so there is no way back but to move the workloads")
		case property(ctx, j.Unit, "LoadState") != "loaded":
			return fmt.Errorf("%s is gone, so there is no K3s to go back to; run this with --commit", j.Unit)
		case !j.RollingBack && isWritten(r.dir):
			if others := r.otherServers(ctx); len(others) > 0 {
				return fmt.Errorf("quorate still answers at %s, and two control planes must never serve at once; "+
					"run `systemctl disable --now quorate` on all other servers first", listing.Short(others))
			}
			r.say("K3s goes on from where it was stopped, at %s. It will lack every write to the cluster since then, and every write to the copied volumes.", j.Began.Format(time.RFC3339))
			if err := r.goAhead(ctx); err != nil {
				return err
			}
		}
		return r.undo(ctx)
	})
}

func (r *run) otherServers(ctx context.Context) []string {
	stored, _ := state.Open(r.dir).Read() // an agent has none, and a damaged one is no reason to stay
	var addresses []string
	for _, url := range stored.Peers.URLs(stored.Node) {
		addresses = append(addresses, strings.TrimPrefix(url, "https://"))
	}
	ca, _ := limited.ReadFile(r.dir.CA(datadir.ServerCA).Cert, limited.MaxText)
	if first := r.journal.First; first.URL != "" && r.journal.Role == serverRole { // it may not have joined yet
		addresses = append(addresses, strings.TrimPrefix(first.URL, "https://"))
	}
	return answering(ctx, slices.Compact(slices.Sorted(slices.Values(addresses))), ca, []byte(r.journal.First.CA))
}

// undo keeps all that quorate has written since it started.
func (r *run) undo(ctx context.Context) error {
	j := r.journal
	j.RollingBack, j.StartK3s = true, j.StartK3s || isWritten(r.dir)
	if err := datadir.WriteJSON(journalFile, j); err != nil {
		r.say("Warning: %v", err) // a full disk must not keep K3s down
	}
	if isWritten(r.dir) {
		if err := r.stopQuorate(ctx); err != nil {
			return err
		}
		r.sayLosses(ctx)
		// The operator may have edited the settings since.
		if err := copyAll(ctx, []move{{ownEtc, r.dir.Path("etc-quorate")}}); err != nil {
			r.say("Warning: the settings are not kept: %v", err)
		}
		r.setAside()
	}
	failpoint.Reach("rollback-stopped")
	err := errors.Join(discard(r.dir), resumeK3sProcesses())
	for _, path := range j.Files {
		err = errors.Join(err, os.RemoveAll(path))
	}
	// Without its quorum, K3s does not become ready until its other servers are back.
	outcome := "stays stopped, as it was"
	if j.StartK3s {
		outcome, err = "is enabled and has been started", errors.Join(err, systemctl(ctx, "enable", "--now", "--no-block", "--", j.Unit))
	}
	if err != nil {
		return fmt.Errorf("%w; run `quorate takeover k3s --rollback` again", err)
	}
	r.say("%s %s.", j.Unit, outcome)
	return datadir.Remove(journalFile)
}

func (r *run) stopQuorate(ctx context.Context) error {
	service := r.journal.Role.service()
	r.say("Stopping %s and its Pods", service)
	if err := systemctl(ctx, "disable", "--now", service); err != nil {
		return err
	}
	// The script is beside the service's binary, which may be off the PATH.
	_, binary, _ := strings.Cut(property(ctx, service, "ExecStart"), "path=")
	binary, _, _ = strings.Cut(binary, " ")
	script, err := exec.LookPath(filepath.Join(filepath.Dir(binary), "quorate-killall.sh"))
	if err = errors.Join(err, r.journal.Pods.stopInOwnRuntime(ctx)); err == nil {
		_, err = command(ctx, script)
	}
	return errors.Join(err, r.journal.Pods.unmount())
}

func (r *run) setAside() {
	suffix := fmt.Sprint(".rolled-back-", r.journal.Began.Unix())
	folders := []string{string(r.dir)}
	if volumes := r.resumed.Volumes; volumes != "" && !strings.HasPrefix(volumes, string(r.dir)+"/") && datadir.Exists(volumes) {
		folders = []string{volumes, string(r.dir)}
	}
	for _, folder := range folders {
		if datadir.Rename(folder, folder+suffix) == nil { // which fails for a mount point
			folder += suffix
		}
		r.say("What quorate has written is kept in %s.", folder)
	}
}

// sayLosses reads the member of a first server that has stopped.
func (r *run) sayLosses(ctx context.Context) {
	if r.resumed.Revision == 0 {
		return
	}
	scratch, err := r.freshScratch()
	var database string
	if err == nil {
		database, _, err = etcd.Folder{Dir: r.dir}.Salvage(ctx, scratch)
	}
	var db *offline.DB
	if err == nil {
		db, err = offline.Open(database)
	}
	var lines []string
	if err == nil {
		defer db.Close()
		lines, err = losses(r.resumed, db.Each)
	}
	if err != nil {
		r.say("The writes that K3s lacks cannot be listed: %v", err)
	} else if len(lines) > 0 {
		r.say("K3s lacks these writes, some of which are quorate's own:\n  - %s", strings.Join(lines, "\n  - "))
	}
}

// busy are the kinds that change all the time, and that Kubernetes writes again by itself.
var busy = []string{"events", "leases", "endpoints", "endpointslices", "nodes"}

// losses has a line for each kind that has been created, changed or deleted since a takeover.
func losses(began record, each func(func(*mvccpb.KeyValue) error) error) (lines []string, err error) {
	gone, found := map[string]bool{}, map[string][]string{}
	for _, key := range began.Keys {
		gone[key] = true
	}
	note := func(key, what string) {
		if ref, ok := objects.ParseKey(key); ok && !slices.Contains(busy, ref.Resource.Resource) {
			title := ref.Resource.String() + " " + what
			found[title] = append(found[title], filepath.Join(ref.Namespace, ref.Name))
		}
	}
	err = each(func(kv *mvccpb.KeyValue) error {
		if delete(gone, string(kv.Key)); kv.CreateRevision > began.Revision {
			note(string(kv.Key), "created")
		} else if kv.ModRevision > began.Revision {
			note(string(kv.Key), "changed")
		}
		return nil
	})
	for key := range gone {
		note(key, "deleted")
	}
	for _, title := range slices.Sorted(maps.Keys(found)) {
		lines = append(lines, title+": "+listing.Short(slices.Sorted(slices.Values(found[title]))))
	}
	return lines, err
}
