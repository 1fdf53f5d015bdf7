package backup

import (
	"fmt"
	"slices"
	"time"

	"quorate.dev/quorate/pkg/base/config"
)

// A Span is a stretch of a timeline of which every revision can be restored.
type Span struct {
	From Point `json:"from"`
	To   Point `json:"to"`
}

// A Plan is the files that lead to a target.
type Plan struct {
	Base   Snapshot
	Deltas []Delta
}

// follow returns the fewest deltas that carry a revision on without a gap.
// Deltas may overlap, as those of two leaders do.
func (c Chain) follow(revision int64) (path []Delta) {
	for i := 0; ; {
		var best Delta
		for ; i < len(c.Deltas) && c.Deltas[i].First <= revision+1; i++ {
			if c.Deltas[i].Last.Revision > max(revision, best.Last.Revision) {
				best = c.Deltas[i]
			}
		}
		if best.Name == "" {
			return path
		}
		path, revision = append(path, best), best.Last.Revision
	}
}

func (p Plan) end() Point {
	if len(p.Deltas) == 0 {
		return p.Base.Point
	}
	return p.Deltas[len(p.Deltas)-1].Last
}

// Size returns the bytes that the plan reads.
func (p Plan) Size() int64 {
	size := p.Base.Size
	for _, d := range p.Deltas {
		size += d.Size
	}
	return size
}

// Spans returns what can be restored, oldest first.
func (c Chain) Spans() (spans []Span) {
	for _, s := range c.Snapshots {
		if n := len(spans); n > 0 && s.Revision <= spans[n-1].To.Revision {
			spans[n-1].To = later(spans[n-1].To, s.Point)
		} else {
			spans = append(spans, Span{s.Point, Plan{s, c.follow(s.Revision)}.end()})
		}
	}
	return spans
}

// compare says whether a point lies before (-1) or after (1) a target that is not the zero value.
func compare(p Point, target config.Target) int {
	if target.Revision != 0 {
		return int(min(max(p.Revision-target.Revision, -1), 1))
	}
	return p.Time.Compare(target.Time.Truncate(time.Millisecond))
}

// pin turns "the latest state" into a revision.
func (c Chain) pin(target config.Target) config.Target {
	if target == (config.Target{}) {
		target.Revision = max(c.end().Revision, 1)
	}
	return target
}

// Plan finds the shortest way to a target, or says what is missing and what can be restored instead.
func (c Chain) Plan(target config.Target) (Plan, error) {
	target = c.pin(target)
	for _, base := range slices.Backward(c.Snapshots) {
		if compare(base.Point, target) > 0 {
			continue
		}
		plan, ahead := Plan{Base: base}, c.follow(base.Revision)
		for len(ahead) > 0 && (compare(plan.end(), target) < 0 || (compare(plan.end(), target) == 0 && target.Revision == 0)) {
			plan.Deltas, ahead = append(plan.Deltas, ahead[0]), ahead[1:]
		}
		// A later snapshot of the same revision shows that nothing happened in between.
		if compare(plan.end(), target) >= 0 || slices.ContainsFunc(c.Snapshots, func(s Snapshot) bool {
			return s.Revision == plan.end().Revision && compare(s.Point, target) >= 0
		}) {
			return plan, nil
		}
		return Plan{}, c.explain(plan, target)
	}
	if len(c.Snapshots) == 0 {
		return Plan{}, fmt.Errorf("timeline %s has no snapshot to start from, so nothing of it can be restored; use another server's folder, or S3", c.Timeline)
	}
	first := c.Snapshots[0]
	return Plan{}, fmt.Errorf("%s lies before the oldest snapshot, %s; the nearest point that can be restored is %s", target, first.Name, first.Point)
}

// explain says why a plan stops short of its target.
func (c Chain) explain(p Plan, target config.Target) error {
	last, reached := p.Base.Name, p.end()
	if len(p.Deltas) > 0 {
		last = p.Deltas[len(p.Deltas)-1].Name
	}
	var next string
	var resumes int64
	if i := slices.IndexFunc(c.Deltas, func(d Delta) bool { return d.First > reached.Revision }); i >= 0 {
		next, resumes = c.Deltas[i].Name, c.Deltas[i].First
	}
	nearest := "the nearest point that can be restored is " + reached.String()
	if i := slices.IndexFunc(c.Snapshots, func(s Snapshot) bool { return s.Revision > reached.Revision }); i >= 0 {
		s := c.Snapshots[i]
		if next == "" || s.Revision < resumes {
			next = s.Name
		}
		nearest += ", and after the gap " + s.String()
	}
	if next == "" {
		return fmt.Errorf("%s lies after the last backup, %s; %s", target, last, nearest)
	}
	return fmt.Errorf("%s cannot be reached, as there is a gap between %s and %s; %s", target, last, next, nearest)
}

// choose picks, of one cluster's chains in the order of their epochs, the one
// that a target means: the last that had begun by then.
func choose(chains []Chain, target config.Target) (Chain, error) {
	chosen := 0
	for i, c := range chains {
		// One that has lost its snapshots still counts, or an older one would pass for the latest.
		begin := c.end()
		if len(c.Snapshots) > 0 {
			begin = c.Snapshots[0].Point
		}
		if target == (config.Target{}) || (begin.Revision != 0 && compare(begin, target) <= 0) {
			chosen = i
		}
	}
	c := chains[chosen]
	for _, earlier := range chains[:chosen] {
		if earlier.end().Time.After(c.end().Time) && (target == config.Target{} || compare(earlier.end(), target) >= 0) {
			return c, fmt.Errorf("two copies of this cluster have run side by side, perhaps for a rehearsal; add the one you mean to the path: %s, which ends at %s, or %s, which ends at %s",
				earlier.Timeline.dir(), earlier.end(), c.Timeline.dir(), c.end())
		}
	}
	return c, nil
}

// resume returns the revision after which deltas go on, given that etcd no longer has
// the one after gap. A snapshot may be ahead of the deltas, which then catch up with it.
func (c Chain) resume(gap int64) (revision int64) {
	for _, span := range slices.Backward(c.Spans()) {
		if span.To.Revision <= gap {
			break
		}
		if revision = span.To.Revision; span.From.Revision < revision {
			break
		}
	}
	return revision
}
