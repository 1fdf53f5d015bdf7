package history

import (
	"bytes"
	"context"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/kube/objects"
)

// A Fate is what became of an object.
type Fate struct {
	objects.Ref
	// Before is the last point before its latest deletion began. It is zero if none is on record.
	Before backup.Point
	// Gaps lists those that were passed. If one begins at Before, the deletion lies in it.
	Gaps []Gap
	// Tail is the gap from the end of the store to the running cluster. It is zero if there is none.
	Tail Gap
	// Finished holds the Jobs that have finished, whenever that was.
	Finished sets.Set[types.UID]
}

// withJobs adds every Job to what a Matcher picks.
type withJobs struct{ *objects.Matcher }

var jobPrefix = []byte(objects.Prefix(objects.Jobs))

func (m withJobs) Matches(key []byte) bool {
	return bytes.HasPrefix(key, jobPrefix) || m.Matcher.Matches(key)
}

// recent is how far back most deletions are, when somebody asks.
const recent = 15 * time.Minute

// FateOf follows the object that a query names, from since to the end of the store.
// If since is zero, it goes as far back as it must to find a deletion.
func (s *Source) FateOf(ctx context.Context, q objects.Query, since config.Target) (Fate, error) {
	if since == (config.Target{}) {
		if fate, err := s.follow(ctx, q, config.Target{Time: time.Now().Add(-recent)}); err == nil && fate.Before.Revision != 0 {
			return fate, nil
		}
	}
	return s.follow(ctx, q, since)
}

func (s *Source) follow(ctx context.Context, q objects.Query, since config.Target) (Fate, error) {
	matcher := objects.NewMatcher(q)
	fate := Fate{Finished: sets.New[types.UID]()}
	deletions := map[objects.Ref]*deletion{}
	gap := func(g Gap) error {
		if g.From.Revision != 0 {
			fate.Gaps = append(fate.Gaps, g)
		}
		return nil
	}
	scope := scopeOf(q, matcher, string(jobPrefix))
	end, err := s.walk(ctx, since, config.Target{}, &walker{picker: withJobs{matcher}, scope: scope, gap: gap, write: func(w write) error {
		var o *objects.Object
		if w.value != nil {
			if o, _ = s.Decode(w.Ref, w.value); o == nil { // it is reported if it is needed
				o = &objects.Object{}
			}
		}
		if w.Resource == objects.Jobs && o != nil && HasFinished(o) {
			fate.Finished.Insert(o.GetUID())
		}
		if matcher.Matches([]byte(w.Key())) {
			if deletions[w.Ref] == nil {
				deletions[w.Ref] = &deletion{}
			}
			deletions[w.Ref].see(o, w.before)
		}
		return nil
	}})
	if err != nil {
		return fate, err
	}
	if !s.current() || end.Revision < s.live {
		s.warn(s.tail(end).String())
	}
	if end.Revision < s.live {
		fate.Tail = s.tail(end)
	}
	if fate.Ref, err = matcher.Ref(); err == nil && deletions[fate.Ref] != nil {
		fate.Before = deletions[fate.Ref].before
	}
	return fate, err
}

// A deletion finds the point before an object's latest deletion.
type deletion struct {
	// whole is set while the object exists and is not terminating.
	whole  bool
	uid    types.UID
	before backup.Point
}

// see takes the object's next value, which is nil once it is gone.
func (d *deletion) see(o *objects.Object, before backup.Point) {
	whole := o != nil && o.GetDeletionTimestamp() == nil
	if d.whole && (!whole || o.GetUID() != d.uid) {
		d.before = before
	}
	if d.whole = whole; whole {
		d.uid = o.GetUID()
	}
}

// HasFinished reports whether a Job has completed or failed, or is about to be marked so.
func HasFinished(job *objects.Object) bool {
	conditions, _, _ := unstructured.NestedSlice(job.Object, "status", "conditions")
	for _, c := range conditions {
		if fields, ok := c.(map[string]any); ok && fields["status"] == "True" && fields["type"] != "Suspended" {
			return true
		}
	}
	return false
}
