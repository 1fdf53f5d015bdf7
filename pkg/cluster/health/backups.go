package health

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/base/listing"
)

// Backups is how the stores stand.
type Backups struct {
	// Off is set if the leader takes none.
	Off    bool    `json:"off,omitempty"`
	Stores []Store `json:"stores,omitempty"`
	// Readable covers the stores that are no longer written too.
	Readable []Readable `json:"readable,omitempty"`
}

// Store is a voter's or a standby's folder, or S3.
type Store struct {
	// Node is that of the server that writes it.
	Node string `json:"node"`
	URL  string `json:"url"`
	// Primary marks the store that the snapshot Leases describe.
	Primary bool `json:"primary,omitempty"`
	// Revision and Time are the latest that can be restored.
	Revision int64     `json:"revision"`
	Time     time.Time `json:"time,omitzero"`
	// FullRevision and FullTime are those of the newest snapshot.
	FullRevision int64     `json:"fullRevision"`
	FullTime     time.Time `json:"fullTime,omitzero"`
	// Failure says why it is not being written, if it is not.
	Failure string `json:"failure,omitempty"`
	// PruneFailure says why old files stay, if they do. That is no problem: a store may be append-only.
	PruneFailure string `json:"pruneFailure,omitempty"`
	// Shortened is when it last gave up its oldest backups to leave etcd room, for as long as that matters.
	Shortened time.Time `json:"shortened,omitzero"`
	// Drill is the zero value until the first has ended.
	Drill api.Drill `json:"drill,omitzero"`
}

// Readable are the backups in one store that may hold Secrets in the clear.
type Readable struct {
	Node      string   `json:"node"`
	URL       string   `json:"url"`
	Snapshots []string `json:"snapshots,omitempty"`
	Deltas    int      `json:"deltas,omitempty"`
}

// Notes names the backups in which Secrets may still be read without a key.
func (b Backups) Notes() (notes []Problem) {
	for _, r := range b.Readable {
		files := slices.Clone(r.Snapshots)
		if r.Deltas > 0 {
			files = slices.Insert(files, 0, english.Plural(r.Deltas, "delta", ""))
		}
		notes = append(notes, Problem{
			What: fmt.Sprintf("these older backups of server %s in %s may hold Secrets in the clear: %s", r.Node, r.URL, listing.Short(files)),
			Next: "once you need no restore of that time, `quorate etcd-snapshot prune --unencrypted` on " + r.Node,
		})
	}
	slices.SortFunc(notes, func(a, b Problem) int { return cmp.Compare(a.What, b.What) })
	return notes
}

// Primary returns the store that speaks for the cluster, or the zero value.
func (b Backups) Primary() Store {
	if i := slices.IndexFunc(b.Stores, func(s Store) bool { return s.Primary }); i >= 0 {
		return b.Stores[i]
	}
	return Store{}
}

// condition keeps revisions and causes out of its message, which would otherwise change all the time.
func (b Backups) condition() metav1.Condition {
	switch s := b.Primary(); {
	case b.Off:
		return condition(api.ConditionBackupReady, false, "BackupsDisabled", "the leader runs with --etcd-disable-snapshots")
	case s.Failure != "":
		return condition(api.ConditionBackupReady, false, "BackupFailing", "cannot back up to "+s.URL+"; `quorate status` says why")
	case s.Revision == 0:
		return metav1.Condition{Type: api.ConditionBackupReady, Status: metav1.ConditionUnknown, Reason: "BackupStarting", Message: "the leader has yet to read or begin its backups"}
	case s.Drill.Result == api.DrillFailed:
		return condition(api.ConditionBackupReady, false, "DrillFailed", "the backups in "+s.URL+" failed their restore drill; `quorate status` says why")
	case !s.Shortened.IsZero():
		return condition(api.ConditionBackupReady, true, "BackupShortened",
			"backing up to "+s.URL+", but the oldest backups were given up to leave etcd room on the disk")
	default:
		return condition(api.ConditionBackupReady, true, "BackupCurrent", "backing up to "+s.URL)
	}
}

// drills lists them in an order that does not depend on which server answered first.
func (b Backups) drills() (drills []api.Drill) {
	for _, s := range b.Stores {
		if s.Drill.Result != "" {
			drills = append(drills, s.Drill)
		}
	}
	slices.SortFunc(drills, func(a, b api.Drill) int { return cmp.Or(cmp.Compare(a.Store, b.Store), cmp.Compare(a.Node, b.Node)) })
	return drills
}

func (b Backups) problems() (problems []Problem) {
	for _, s := range b.Stores {
		switch s.Drill.Result {
		case api.DrillFailed:
			problems = append(problems, Problem{
				What: fmt.Sprintf("The backups of server %s in %s failed their restore drill: %s.", s.Node, s.URL, s.Drill.Message),
				Next: "`quorate etcd-snapshot save` on " + s.Node + " makes the latest point restorable again, and the drill is then repeated",
			})
		case api.DrillSkipped:
			problems = append(problems, Problem{
				What: fmt.Sprintf("Server %s could not run its restore drill of %s: %s.", s.Node, s.URL, s.Drill.Message),
				Next: "remove that cause; the drill is tried again within an hour",
			})
		}
		if s.Failure != "" {
			problems = append(problems, Problem{
				What: fmt.Sprintf("Server %s cannot back up to %s: %s.", s.Node, s.URL, s.Failure),
				Next: "fix the store; backups then go on by themselves, and `quorate etcd-snapshot ls` shows any gap",
			})
		}
		if !s.Shortened.IsZero() {
			problems = append(problems, Problem{
				What: fmt.Sprintf("Server %s gave up its oldest backups in %s at %s, to leave etcd room on the disk.",
					s.Node, s.URL, s.Shortened.UTC().Format(time.RFC3339)),
				Next: "free space there, move --etcd-snapshot-dir to another disk, or lower --etcd-snapshot-retention; " +
					"`quorate etcd-snapshot ls` shows what is left",
			})
		}
	}
	return problems
}
