package helmchart

import (
	_ "embed" // for the policies
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// AnnotationAuthors lists those who have written an object and are no administrators, one on each line.
	AnnotationAuthors = "quorate.dev/authors"
	// AnnotationTrusted on a HelmChart names users, with commas between. What they write to its Secrets and ConfigMaps counts as its own.
	AnnotationTrusted = "quorate.dev/trusted-authors"

	authorFormat = 1
)

// Policies holds the admission policies that keep AnnotationAuthors true. They must be in force also while
// no Controller runs, as an object without authors counts as an administrator's.
//
//go:embed authors.yaml
var Policies string

// An Author is a user as the API server saw them when they wrote an object.
type Author struct {
	Format   int                 `json:"v"`
	Username string              `json:"username"`
	Groups   []string            `json:"groups"`
	Extra    map[string][]string `json:"extra"`
}

// Line returns an Author as a line of AnnotationAuthors.
func (a Author) Line() string {
	line, _ := json.Marshal(a) // it always marshals
	return string(line)
}

// canBeImpersonated is false if a request's headers would name someone else, or nobody and so the administrator.
func (a Author) canBeImpersonated() bool {
	names := slices.Concat([]string{a.Username}, a.Groups)
	return !slices.ContainsFunc(names, func(name string) bool { return name == "" || name != strings.TrimSpace(name) })
}

// Authors limit a Job to what each of them may do. Without any, it is an administrator's.
type Authors []Author

// AuthorsOf returns those of an object.
func AuthorsOf(object metav1.Object) (authors Authors, err error) {
	for line := range strings.Lines(object.GetAnnotations()[AnnotationAuthors]) {
		var a Author
		if json.Unmarshal([]byte(line), &a) != nil || a.Format != authorFormat || !a.canBeImpersonated() {
			return nil, errors.New("its annotation " + AnnotationAuthors + " has a line that names no user")
		}
		authors = authors.With(a)
	}
	return authors, nil
}

// Has reports whether a user is among the Authors, with the same groups.
func (as Authors) Has(a Author) bool {
	return slices.ContainsFunc(as, func(b Author) bool {
		return a.Username == b.Username && maps.EqualFunc(a.Extra, b.Extra, slices.Equal) &&
			slices.Equal(slices.Sorted(slices.Values(a.Groups)), slices.Sorted(slices.Values(b.Groups)))
	})
}

// With returns the Authors, and those of more that are new.
func (as Authors) With(more ...Author) Authors {
	for _, a := range more {
		if !as.Has(a) {
			as = append(slices.Clip(as), a)
		}
	}
	return as
}

func (as Authors) usernames() (names []string) {
	for _, a := range as {
		names = append(names, a.Username)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}
