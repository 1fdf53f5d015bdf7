package history

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/kube/objects"
)

// A State is some objects as they were stored at one point.
type State struct {
	backup.Point
	Values  map[objects.Ref][]byte
	Matcher *objects.Matcher

	decoder   objects.Decoder
	revisions map[objects.Ref]int64
}

// At returns the objects that a query picks, as they were at a target. The zero target is the latest.
func (s *Source) At(ctx context.Context, q objects.Query, target config.Target) (state State, err error) {
	state = State{Values: map[objects.Ref][]byte{}, Matcher: objects.NewMatcher(q), decoder: s.Decoder, revisions: map[objects.Ref]int64{}}
	target = s.pin(target)
	state.Point, err = s.walk(ctx, target, target, &walker{picker: state.Matcher, scope: scopeOf(q, state.Matcher), write: func(w write) error {
		if state.Values[w.Ref] = w.value; w.value == nil {
			delete(state.Values, w.Ref)
		}
		state.revisions[w.Ref] = w.revision
		return nil
	}})
	return state, err
}

// Refs returns the objects' names, in order.
func (s State) Refs() []objects.Ref {
	return slices.SortedFunc(maps.Keys(s.Values), objects.Ref.Compare)
}

// Get decodes an object. It returns nil for one that did not exist.
func (s State) Get(r objects.Ref) (*objects.Object, error) {
	if s.Values[r] == nil {
		return nil, nil
	}
	o, err := s.decoder.Decode(r, s.Values[r])
	if err == nil { // the API server adds it in the same way
		o.SetResourceVersion(strconv.FormatInt(s.revisions[r], 10))
	}
	return o, err
}

// Missing is the error for an object that did not exist.
func (s State) Missing(r objects.Ref) error {
	return fmt.Errorf("there was no %s at %s; `quorate history log %s` shows when and in which namespace there was one", r.Arguments(), s.Point, r)
}
