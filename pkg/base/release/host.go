package release

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"runtime"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/base/version"
	"quorate.dev/quorate/pkg/base/watched"
)

// refetchAfter is how soon a release that could not be staged is tried again.
const refetchAfter = 5 * time.Second

// A Target is the release that a server is to run.
type Target struct {
	Version string `json:"version,omitempty"`
	// Digests pins its archives, by architecture.
	Digests map[string]string `json:"digests,omitempty"`
}

// Report is how a server stands with its target.
type Report struct {
	Running Versions `json:"running"`
	// Unready says why it cannot be counted on: it is starting, stopping, or on trial.
	Unready string `json:"unready,omitempty"`
	OnTrial bool   `json:"onTrial,omitempty"`
	// Staged is the target, once it is ready to start. Until then, Obstacle may say why not.
	Staged   Versions  `json:"staged,omitzero"`
	Obstacle *Obstacle `json:"obstacle,omitempty"`
}

// Reason says in one word where an upgrade stands.
type Reason string

// Reasons for which a host cannot start its target.
const (
	ReasonRefused  Reason = "VersionRefused"
	ReasonNoSource Reason = "NoReleaseSource"
	ReasonUnusable Reason = "ReleaseUnusable"
	ReasonCrashed  Reason = "ReleaseCrashed"
)

// An Obstacle is what keeps a rollout from going on.
type Obstacle struct {
	Reason  Reason `json:"reason"`
	Message string `json:"message"`
}

func obstacle(reason Reason, format string, args ...any) *Obstacle {
	return &Obstacle{reason, fmt.Sprintf(format, args...)}
}

// A Host gets one host's releases ready.
type Host struct {
	Store  Store
	Source Source
	// Origin, if set, takes the place of Source.
	Origin Origin

	mu       sync.Mutex
	last     *attempt
	switched bool
}

type attempt struct {
	version, digest string
	cancel          context.CancelFunc
	done            chan struct{}
	// The rest is set before done closes.
	staged   Staged
	err      error
	duration time.Duration
	ended    time.Time
	// earlier is the failure that this attempt repeats.
	earlier error
}

// Prepare stages a target in the background, for as long as ctx lasts, and says how far that is.
func (h *Host) Prepare(ctx context.Context, t Target) (Report, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	r := Report{Running: Own()}
	state, err := h.Store.State()
	if r.OnTrial = state.Trial && state.Current == version.Quorate; state.Trial {
		r.Unready = "it has only just started " + version.Quorate
	}
	if err == nil && state.Dropped != "" && state.Dropped != t.Version { // the rollout has been abandoned
		if err = h.Store.Discard(state.Dropped); err == nil {
			state.Dropped = ""
			err = h.Store.SetState(state)
		}
	}
	switch installed, _ := Installed(); {
	case err != nil, t.Version == "", t.Version == version.Quorate:
	case t.Version == state.Dropped:
		r.Obstacle = obstacle(ReasonCrashed, "%s kept crashing, and it is back on %s; read its log, and set spec.version back", t.Version, version.Quorate)
	case Older(t.Version, installed):
		r.Obstacle = obstacle(ReasonRefused, "its installed binary is %s, which is newer than %s; raise spec.version, or install the older one there", installed, t.Version)
	case t.Version == installed:
		r.Staged = Versions{Quorate: installed}
	case h.Source == "" && h.Origin == nil:
		r.Obstacle = obstacle(ReasonNoSource, "it has no --release-source, so it is never upgraded from the API; give it one, or install %s there by hand", t.Version)
	default:
		if r.Staged, err = h.stage(ctx, t); err != nil {
			r.Obstacle, err = obstacle(ReasonUnusable, "%v", err), nil
		}
	}
	return r, err
}

func (h *Host) stage(ctx context.Context, t Target) (Versions, error) {
	last, next := h.last, &attempt{version: t.Version, digest: t.Digests[runtime.GOARCH], done: make(chan struct{})}
	if last != nil && last.version == next.version && last.digest == next.digest {
		if !watched.Closed(last.done) {
			return Versions{}, last.earlier
		} else if last.err == nil {
			return last.staged.Versions, nil
		} else if time.Since(last.ended) < min(max(refetchAfter, 10*last.duration), time.Minute) {
			return Versions{}, last.err
		}
		next.earlier = last.err
	}
	ctx, next.cancel = context.WithCancel(ctx)
	h.last = next
	go func() {
		defer close(next.done)
		defer next.cancel()
		if last != nil {
			last.cancel()
			<-last.done
		}
		began := time.Now()
		next.staged, next.err = h.Store.stage(ctx, cmp.Or[Origin](h.Origin, h.Source), next.version, next.digest, os.Args[2:])
		if next.ended, next.duration = time.Now(), time.Since(began); next.err == nil {
			logrus.Infof("Release %s is verified and ready to start", next.version)
		}
	}()
	return Versions{}, next.earlier
}

// Switch makes a staged target the release that the next start runs, on trial.
func (h *Host) Switch(ctx context.Context, t Target) error {
	r, err := h.Prepare(ctx, t)
	if err != nil {
		return err
	} else if r.Staged.Quorate != t.Version || t.Version == "" {
		return fmt.Errorf("release %s is not staged here", t.Version)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	state := State{Current: t.Version, Trial: true, Probation: true}
	if old, _ := h.Store.State(); old.Trial {
		state.Previous = old.Previous
	} else if installed, _ := Installed(); installed != version.Quorate {
		state.Previous = version.Quorate
	}
	h.switched = true
	return h.Store.SetState(state)
}

// Confirm ends the trial of the release that is running.
func (h *Host) Confirm() error { return h.amend(func(s *State) { s.Trial = false }) }

// Settle ends its probation: with all servers on it, there is no going back.
func (h *Host) Settle() error { return h.amend(func(s *State) { s.Probation, s.Starts = false, 0 }) }

// StoppedInOrder keeps an operator's restarts from counting as crashes.
func (h *Host) StoppedInOrder() error {
	return h.amend(func(s *State) {
		if !s.Trial {
			s.Starts = 0
		}
	})
}

func (h *Host) amend(change func(*State)) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	state, err := h.Store.State()
	next := state
	// After a Switch, the state is about the next release.
	if change(&next); err != nil || next == state || h.switched {
		return err
	}
	return h.Store.SetState(next)
}
