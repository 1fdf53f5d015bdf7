// Package drill rehearses a restore of each store on a schedule, and compares the result with the live data.
//
// The server that writes a store drills it. The restore runs in a child process of the lowest priority, which is ended
// if etcd's disk runs short. The result is kept in etcd, so that it outlasts a restart and a change of leader.
package drill

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"syscall"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/pace"
	"quorate.dev/quorate/pkg/etcd/offline"
)

// A Job is the restore of one revision from one store.
type Job struct {
	Dir      datadir.Dir
	Settings config.Backup
	Timeline backup.Timeline
	// S3 picks the bucket in place of the folder.
	S3       bool
	Revision int64
}

// A rehearsal is how a Job went.
type rehearsal struct {
	Digest digest
	// Sealed is set if the store is encrypted, and could only be checked.
	Sealed bool
	// Failure is the store's fault, and Obstacle this host's.
	Failure, Obstacle string
}

// judge gives a drill's result. unread says why there is no digest of the live data.
func judge(r rehearsal, live digest, unread error) (api.DrillResult, string) {
	switch {
	case r.Failure != "":
		return api.DrillFailed, r.Failure
	case r.Obstacle != "":
		return api.DrillSkipped, r.Obstacle
	case r.Sealed:
		return api.DrillPartial, "the latest point's files are there and its deltas' checksums hold; nothing was restored, as the private key is not on this server"
	case errors.Is(unread, mvcc.ErrCompacted):
		return api.DrillPartial, fmt.Sprintf("%d keys were restored, and not compared, as etcd no longer has that revision", r.Digest.Keys)
	case unread != nil:
		return api.DrillSkipped, "cannot read the live data: " + unread.Error()
	case r.Digest != live:
		return api.DrillFailed, fmt.Sprintf("the %d restored keys differ from the %d that etcd had at that revision", r.Digest.Keys, live.Keys)
	}
	return api.DrillPassed, fmt.Sprintf("%d keys were restored, and equal the live data", live.Keys)
}

func (j Job) run(ctx context.Context) (r rehearsal) {
	root := j.Settings.Dir
	if j.S3 {
		root = "s3://" + path.Join(j.Settings.S3.Bucket, j.Settings.S3.Folder)
	}
	if _, err := backup.ReadKeys(j.Settings.IdentityFile); err != nil { // it may have been there only for a restore
		j.Settings.IdentityFile = ""
	}
	q, target := backup.Request{Settings: j.Settings, Scratch: j.Dir.DB()}, config.Target{Revision: j.Revision}
	q.Path = root + "/timelines/" + j.Timeline.String()
	history, err := backup.OpenHistory(ctx, q)
	if err == nil {
		r.Digest, err = restoredDigest(ctx, history, target)
	}
	if r.Sealed = errors.Is(err, backup.ErrNoKey); r.Sealed {
		err = history.CheckSealed(ctx, target)
	}
	if errors.Is(err, syscall.ENOSPC) {
		r.Obstacle = err.Error()
	} else if err != nil {
		r.Failure = err.Error()
	}
	return r
}

// A digest sums up keys in any order.
type digest struct {
	Keys int
	Sum  [sha256.Size]byte
}

func (d *digest) add(kv *mvccpb.KeyValue) {
	hash := sha256.New()
	_, _ = fmt.Fprintf(hash, "%q %d %d %d %d\n", kv.Key, kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease)
	_, _ = hash.Write(kv.Value)
	d.Keys++
	subtle.XORBytes(d.Sum[:], d.Sum[:], hash.Sum(nil))
}

func restoredDigest(ctx context.Context, history backup.History, target config.Target) (d digest, err error) {
	found, err := history.Find(ctx, target)
	if err != nil {
		return d, err
	}
	defer found.Close()
	for _, skipped := range found.Skipped {
		if !errors.Is(skipped, fs.ErrNotExist) { // it was merged into another meanwhile
			return d, fmt.Errorf("%w, though other files replace it", skipped)
		}
	}
	db, err := offline.Open(found.Path())
	if err != nil {
		return d, err
	}
	defer db.Close()
	err = db.Each(func(kv *mvccpb.KeyValue) error { d.add(kv); return nil })
	return d, err
}

// Contents are a running member's.
type Contents interface {
	Page(ctx context.Context, from []byte, limit, revision int64) ([]*mvccpb.KeyValue, error)
}

// pageKeys bounds the memory that a digest takes. A value may have 1.5 MiB.
const pageKeys = 32

func liveDigest(ctx context.Context, member Contents, revision int64) (d digest, err error) {
	var pacer pace.Pacer
	for from := "\x00"; pacer.Rest(ctx); {
		page, err := member.Page(ctx, []byte(from), pageKeys, revision)
		if err != nil || len(page) == 0 {
			return d, err
		}
		for _, kv := range page {
			d.add(kv)
		}
		last := string(page[len(page)-1].Key)
		if last < from { // this would never end
			return d, errors.New("the member's keys are out of order")
		}
		from = last + "\x00"
	}
	return d, ctx.Err()
}
