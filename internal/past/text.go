package past

import (
	"bytes"
	"io"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"
	"sigs.k8s.io/yaml"

	"quorate.dev/quorate/internal/objects"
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
func (f Format) Diff(out io.Writer, from, to State) (differing int, err error) {
	refs := slices.Concat(from.Refs(), to.Refs())
	slices.SortFunc(refs, objects.Ref.Compare)
	for _, r := range slices.Compact(refs) {
		if bytes.Equal(from.Values[r], to.Values[r]) {
			continue
		}
		var versions [2]*objects.Object
		var texts [2]string
		for i, state := range []State{from, to} {
			if versions[i], err = state.Get(r); err != nil {
				return differing, err
			}
			if texts[i], err = f.YAML(r, versions[i], versions[0]); err != nil {
				return differing, err
			}
		}
		if texts[0] == texts[1] {
			continue
		}
		differing++
		if err := difflib.WriteUnifiedDiff(out, difflib.UnifiedDiff{
			A: slices.Collect(strings.Lines(texts[0])), FromFile: r.Arguments(), FromDate: from.String(),
			B: slices.Collect(strings.Lines(texts[1])), ToFile: r.Arguments(), ToDate: to.String(), Context: 3,
		}); err != nil {
			return differing, err
		}
	}
	return differing, nil
}
