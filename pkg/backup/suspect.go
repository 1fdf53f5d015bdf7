package backup

import (
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"
)

// A suspicion covers the backups that one server wrote while its member may have been corrupt.
type suspicion struct {
	node string
	// since is when the member was last found sound, and until is where it was when it was found corrupt.
	since time.Time
	until Point
}

var suspicionPattern = regexp.MustCompile(`^(\d{19})-(\d+)-(\d+)-(.+)\.suspect$`)

func (s suspicion) name(t Timeline) string {
	return path.Join(t.dir(), fmt.Sprintf("%019d-%d-%d-%s.suspect", s.until.Revision, max(0, s.since.UnixMilli()), s.until.Time.UnixMilli(), s.node))
}

func parseSuspicion(name string) (suspicion, bool) {
	m := suspicionPattern.FindStringSubmatch(name)
	if m == nil {
		return suspicion{}, false
	}
	return suspicion{node: m[4], since: time.UnixMilli(number(m[2])), until: Point{number(m[1]), time.UnixMilli(number(m[3]))}}, true
}

func (s suspicion) covers(snapshot Snapshot) bool {
	// The last dash of NAME-NODE-SECONDS[.zip][.age] ends the Node's name.
	written := strings.HasSuffix(snapshot.Name[:strings.LastIndex(snapshot.Name, "-")+1], "-"+s.node+"-")
	return written && !snapshot.Time.Before(s.since.Truncate(time.Millisecond)) && !snapshot.Time.After(s.until.Time)
}

func (s suspicion) coversDelta(d Delta) bool {
	return d.Last.Time.After(s.since) && d.First <= s.until.Revision
}

// mark flags the snapshots of a chain that the suspicion covers, and reports whether it covers any file.
func (s suspicion) mark(c Chain) (found bool) {
	for i, snapshot := range c.Snapshots {
		if s.covers(snapshot) {
			c.Snapshots[i].Suspect, found = true, true
		}
	}
	return found || slices.ContainsFunc(c.Deltas, s.coversDelta)
}

// suspects names the files of a plan that a corrupt member may have written.
func (c Chain) suspects(p Plan) (names []string) {
	if p.Base.Suspect {
		names = append(names, p.Base.Name)
	}
	for _, d := range p.Deltas {
		if slices.ContainsFunc(c.suspicions, func(s suspicion) bool { return s.coversDelta(d) && s.until.Revision > p.Base.Revision }) {
			names = append(names, d.Name)
		}
	}
	return names
}

// endsSuspect reports whether the latest point needs a new snapshot to be beyond doubt.
func (c Chain) endsSuspect() bool {
	newest := c.newest()
	return len(c.suspects(Plan{newest, c.follow(newest.Revision)})) > 0
}

// withoutSuspects leaves out the suspect snapshots. A delta holds each value as it was just after it was written,
// so an older snapshot and its deltas are far more likely to be sound.
func (c Chain) withoutSuspects() Chain {
	c.Snapshots = slices.DeleteFunc(slices.Clone(c.Snapshots), func(s Snapshot) bool { return s.Suspect })
	return c
}

// MarkSuspect marks what this server has written since its member was last found sound. until is where that member
// is now. Deltas do not name their server, so wroteDeltas says whether any in this store may be its own.
func (w Writer) MarkSuspect(ctx context.Context, since time.Time, until Point, wroteDeltas bool) error {
	s := suspicion{node: w.Node, since: since, until: until}
	if !wroteDeltas {
		catalog, err := ReadCatalog(ctx, w.Store)
		if err != nil || !slices.ContainsFunc(catalog.Chain(w.Timeline).Snapshots, s.covers) {
			return err
		}
	}
	return w.create(ctx, s.name(w.Timeline), fmt.Appendf(nil, "quorate backup format %d\n", deltaVersion))
}
