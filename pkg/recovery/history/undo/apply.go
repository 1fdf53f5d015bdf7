package undo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"quorate.dev/quorate/pkg/base/failpoint"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/kube/objects"
)

const workers = 8

// progress is how far a step has come.
type progress struct {
	Step
	// uid is set once the object has been written.
	uid  types.UID
	done bool
	// err is the last failure, which is final if done is set.
	err error
}

type applier struct {
	Cluster
	mu    sync.Mutex
	steps map[objects.Ref]*progress
}

// Apply carries out a plan, and returns it with each step that failed turned into a refusal.
// What fails for a passing reason is tried again after the rest, as a webhook may be among the objects that come back.
func (c Cluster) Apply(ctx context.Context, plan []Step) []Step {
	a := &applier{Cluster: c, steps: map[objects.Ref]*progress{}}
	byStage := make([][]*progress, len(stages))
	for _, step := range plan {
		a.steps[step.Ref] = &progress{Step: step, done: !step.Writes()}
		byStage[step.stage()] = append(byStage[step.stage()], a.steps[step.Ref])
	}
	for left, deadline := len(plan), (time.Time{}); ; {
		before := left
		left = 0
		for _, stage := range byStage {
			workqueue.ParallelizeUntil(ctx, workers, len(stage), func(i int) { a.try(ctx, stage[i]) })
			left += len(slices.DeleteFunc(slices.Clone(stage), func(p *progress) bool { return p.done }))
		}
		if left < before || deadline.IsZero() {
			deadline = time.Now().Add(c.Patience)
		}
		if left == 0 || time.Now().After(deadline) || !watched.Pause(ctx, pollInterval, nil) {
			break
		}
	}
	var outcome []Step
	for _, step := range plan {
		p := a.steps[step.Ref]
		if err := cmp.Or(p.err, ctx.Err()); p.err != nil || !p.done {
			if p.refuse(err.Error()); p.uid != "" {
				p.refuse("it is back, but without its owners or field managers: " + err.Error())
			}
		}
		outcome = append(outcome, p.Step)
	}
	return outcome
}

// try takes a step as far as it can go now. It works on a copy, as other workers read the original.
func (a *applier) try(ctx context.Context, shared *progress) {
	p := a.read(shared.Ref)
	if p.done {
		return
	}
	if p.err = nil; p.uid == "" {
		p.err = a.write(ctx, &p)
	}
	if p.err == nil && !p.done {
		failpoint.Reach("recover-written")
		p.err = a.finish(ctx, p)
	}
	p.done = p.err == nil || !mayPass(p.err)
	a.mu.Lock()
	defer a.mu.Unlock()
	shared.Action, shared.Notes, shared.Warning, shared.uid, shared.done, shared.err = p.Action, p.Notes, p.Warning, p.uid, p.done, p.err
}

// read returns the zero value for an object that is not in the plan.
func (a *applier) read(r objects.Ref) progress {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.steps[r] == nil {
		return progress{}
	}
	return *a.steps[r]
}

// errRefused marks a failure that follows from another step's.
var errRefused = errors.New("was refused")

func mayPass(err error) bool {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	// A resource whose CRD is new is not found until every API server has heard of it.
	return !errors.Is(err, errRefused) && (!answered || status.Status().Code >= 500 ||
		apierrors.IsTooManyRequests(err) || apierrors.IsConflict(err) || apierrors.IsNotFound(err))
}

// await fails unless an object that another step needs is there.
func (a *applier) await(r objects.Ref) error {
	switch p := a.read(r); {
	case p.uid != "" || p.Action == "" || p.Action == Skip:
		return nil
	case p.done:
		return fmt.Errorf("%s %w", r, errRefused)
	}
	return fmt.Errorf("it waits for %s", r)
}

// owners returns the references of the owners that exist, and an error unless all do.
func (a *applier) owners(p progress) (references []metav1.OwnerReference, err error) {
	for _, o := range p.owners {
		if o.reference.UID = cmp.Or(o.reference.UID, a.read(o.ref).uid); o.reference.UID == "" {
			err = cmp.Or(a.await(o.ref), fmt.Errorf("%s %w", o.ref, errRefused))
		} else {
			references = append(references, o.reference)
		}
	}
	return references, err
}
