package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"quorate.dev/quorate/pkg/backup/store"
	"quorate.dev/quorate/pkg/base/config"
)

// A Visitor hears a history, in order.
type Visitor interface {
	// Wants picks the keys whose events are passed on. It must not keep key.
	Wants(key []byte) bool
	// Scope holds every key that Wants will ever pick. The narrower it is, the less is read.
	Scope() Scope
	// Snapshot gives the contents from which the changes go on: at the start, and after each gap, reset or restore.
	Snapshot(Snapshot, Contents) error
	// Change gives each revision that has a wanted event, the one before it, and the last before a gap or the end. It may give others.
	Change(Change) error
}

// Scanned says how a scan went.
type Scanned struct {
	// End is the last point that was passed on.
	End Point
	// Skipped and Suspects are as in a Restored.
	Skipped  []error
	Suspects []string
}

// Scan reads from the last snapshot before since, or else from the oldest, as far as until. Either may be zero, for no bound.
// It fails, as a restore would, if until is a point that the store does not have.
func (h History) Scan(ctx context.Context, since, until config.Target, v Visitor) (Scanned, error) {
	last, err := choose(h.chains, until)
	if err == nil && until != (config.Target{}) {
		_, err = last.Plan(until)
	}
	if err != nil {
		return Scanned{}, err
	}
	s := scan{Reader: h.reader, visitor: v, since: since, replay: replay{deltas: newDeltaReader(h.reader.Keys), target: until}}
	s.deltas.wants, s.skimmer = v.Wants, skimmer{replay: &s.replay, terms: v.Scope().terms()}
	defer s.deltas.decoder.Close()

	first := h.chains[0]
	if since != (config.Target{}) {
		first, _ = choose(h.chains, since) // only the choice of the last can be wrong
	}
	chains := h.chains[slices.IndexFunc(h.chains, func(c Chain) bool { return c.Timeline == first.Timeline }):]
	for _, chain := range chains {
		if err = s.chain(ctx, chain); err != nil || chain.Timeline == last.Timeline {
			break
		}
	}
	s.End = s.at
	switch {
	case errors.Is(err, errArrived):
		err = s.blind
	case err == nil && len(s.Skipped) > 0 && (s.at.Revision == 0 || (until != config.Target{} && compare(s.at, until) < 0)):
		file, _ := errors.AsType[*fileError](s.Skipped[0])
		err = fmt.Errorf("%w; %s", file, last.without(file.name).nearest(last.pin(until), s.at))
	case err == nil && s.at.Revision == 0:
		_, err = last.Plan(until)
	}
	return s.Scanned, err
}

type scan struct {
	Reader
	replay
	Scanned
	skimmer skimmer
	visitor Visitor
	since   config.Target
}

// chain follows deltas where there are any, and otherwise goes on from the next snapshot.
func (s *scan) chain(ctx context.Context, c Chain) error {
	var base Snapshot
	for s.timeline = c.Timeline; ; {
		var err error
		if ahead := c.follow(s.at.Revision); base.Name != "" && len(ahead) > 0 {
			err = s.follow(ctx, c, Plan{Snapshot{Point: base.Point}, ahead})
		} else if next, ok := s.next(c, base.Name != ""); !ok {
			return nil
		} else if err = s.load(ctx, next); err == nil {
			base = next
		}
		if skippable(err) {
			s.Skipped = append(s.Skipped, err)
			c, err = s.skip(ctx, c, s.Skipped)
		}
		if err != nil {
			return err
		}
	}
}

// next picks the snapshot to go on from. begun says whether one of this chain has been read.
func (s *scan) next(c Chain, begun bool) (Snapshot, bool) {
	if s.at.Revision == 0 && s.since != (config.Target{}) {
		if plan, err := c.withoutSuspects().Plan(s.since); err == nil {
			return plan.Base, true
		}
		for _, snapshot := range slices.Backward(c.Snapshots) {
			if compare(snapshot.Point, s.since) <= 0 {
				return snapshot, true
			}
		}
	}
	for _, snapshot := range c.Snapshots {
		if !begun || snapshot.Revision > s.at.Revision {
			return snapshot, s.target == config.Target{} || compare(snapshot.Point, s.target) <= 0
		}
	}
	return Snapshot{}, false
}

func (s *scan) load(ctx context.Context, snapshot Snapshot) error {
	contents, err := s.contents(ctx, snapshot, s.visitor.Wants)
	if err != nil {
		return err
	}
	defer contents.close()
	if s.at = snapshot.Point; snapshot.Suspect {
		s.Suspects = append(s.Suspects, snapshot.Name)
	}
	if err := s.visitor.Snapshot(snapshot, contents); err != nil || s.at.Revision != s.target.Revision {
		return err
	}
	return errArrived
}

func (s *scan) follow(ctx context.Context, c Chain, plan Plan) error {
	for _, d := range plan.Deltas {
		s.Suspects = append(s.Suspects, c.suspects(Plan{plan.Base, []Delta{d}})...)
		// An error of the visitor's own must not pass for the file's.
		var own error
		s.pass = func(change Change) error {
			own = s.visitor.Change(change)
			return own
		}
		if err := s.delta(ctx, d); own != nil {
			return own
		} else if err != nil {
			return err
		}
	}
	return nil
}

// delta reads as little of a file as the scope and the store allow.
func (s *scan) delta(ctx context.Context, d Delta) error {
	apply := s.skimmer.stream
	if len(s.skimmer.terms) == 0 {
		apply = s.apply
	} else if _, local := s.Store.(store.Folder); local {
		return s.readAt(ctx, d.Name, func(_ *os.File, file *io.SectionReader) error { return s.skimmer.seek(ctx, d, file) })
	}
	return s.read(ctx, d.Name, &meter{}, func(file io.Reader) error { return apply(ctx, d, file) })
}
