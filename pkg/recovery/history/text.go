package history

import (
	"bytes"
	"cmp"
	"io"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"
	"sigs.k8s.io/yaml"

	"quorate.dev/quorate/pkg/kube/objects"
)

// A Format says what to leave out of an object's text.
type Format struct {
	// Secrets shows their values, and Status what changes by itself.
	Secrets, Status bool
}

// YAML writes an object as kubectl does. earlier, which may be nil, is the version that it is compared with.
func (f Format) YAML(r objects.Ref, o, earlier *objects.Object) (string, error) {
	if o == nil {
		return "", nil
	}
	if o = o.DeepCopy(); !f.Status {
		o = objects.Content(o)
	}
	if o.SetManagedFields(nil); r.Resource == objects.Secrets && !f.Secrets {
		o = objects.HideValues(o, earlier)
	}
	text, err := yaml.Marshal(o.Object)
	return string(text), err
}

// Diff writes a unified diff of each object that differs between two states, and returns their number.
// It goes on past an object that it cannot read, and fails at the end.
func (f Format) Diff(out io.Writer, from, to State) (differing int, unread error) {
	refs := slices.Concat(from.Refs(), to.Refs())
	slices.SortFunc(refs, objects.Ref.Compare)
	for _, r := range slices.Compact(refs) {
		if bytes.Equal(from.Values[r], to.Values[r]) {
			continue
		}
		before, after, err := f.texts(r, from, to)
		if err != nil {
			before, after, unread = "(unreadable)\n", "(unreadable, changed)\n", err
		} else if before == after {
			continue
		}
		differing++
		if err := difflib.WriteUnifiedDiff(out, difflib.UnifiedDiff{
			A: slices.Collect(strings.Lines(before)), FromFile: r.Arguments(), FromDate: from.String(),
			B: slices.Collect(strings.Lines(after)), ToFile: r.Arguments(), ToDate: to.String(), Context: 3,
		}); err != nil {
			return differing, err
		}
	}
	return differing, unread
}

func (f Format) texts(r objects.Ref, from, to State) (before, after string, err error) {
	old, oldErr := from.Get(r)
	now, nowErr := to.Get(r)
	if oldErr == nil && nowErr == nil {
		before, oldErr = f.YAML(r, old, nil)
		after, nowErr = f.YAML(r, now, old)
	}
	return before, after, cmp.Or(oldErr, nowErr)
}
