package objects

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A Query picks objects as kubectl's arguments do. An empty field picks all.
type Query struct {
	Kind, Name, Namespace string
	// Noisy adds Leases and Events to a query without a Kind.
	Noisy bool
	// ClusterWide adds the objects that are in no namespace to a query with a Namespace.
	ClusterWide bool
}

// ParseQuery reads nothing, KIND, KIND/NAME or KIND NAME.
func ParseQuery(args []string, namespace string) (Query, error) {
	words := strings.Split(strings.Join(args, "/"), "/")
	if len(words) > 2 || (len(args) > 0 && slices.Contains(words, "")) {
		return Query{}, fmt.Errorf("%q is no KIND/NAME; give one such as deployment/web, and its namespace with -n", strings.Join(args, " "))
	}
	return Query{Kind: words[0], Name: append(words, "")[1], Namespace: namespace}, nil
}

// A Matcher applies a Query to keys. It learns the names of custom kinds from the CRDs that it is shown.
type Matcher struct {
	query  Query
	custom bool
	kinds  []Kind
	// prefixes and suffix turn most keys away without parsing them.
	prefixes [][]byte
	suffix   []byte
}

// NewMatcher returns a Matcher that has seen no CRD.
func NewMatcher(q Query) *Matcher {
	m := &Matcher{query: q, suffix: []byte(q.Name)}
	if kind, ok := FindBuiltIn(q.Kind); ok {
		m.add(kind)
	} else {
		m.custom = q.Kind != ""
	}
	return m
}

func (m *Matcher) add(kind Kind) {
	m.kinds, m.prefixes = append(m.kinds, kind), append(m.prefixes, []byte(Prefix(kind.GroupResource)))
}

var crdPrefix, leasePrefix, eventPrefix = []byte(Prefix(CRDs)), []byte(Prefix(Leases)), []byte(Prefix(Events))

// Needs reports whether a key holds a CRD that the Matcher has to Learn from, before it sees that CRD's objects.
func (m *Matcher) Needs(key []byte) bool { return m.custom && bytes.HasPrefix(key, crdPrefix) }

// Learn takes note of a stored CRD.
func (m *Matcher) Learn(value []byte) {
	crd, err := DecodeCRD(value)
	if err != nil { // Kinds then says that the kind is unknown
		return
	}
	kind := KindOf(crd)
	if kind.IsCalled(m.query.Kind) && !slices.ContainsFunc(m.kinds, func(k Kind) bool { return k.GroupResource == kind.GroupResource }) {
		m.add(kind)
	}
}

// Matches reports whether a key holds an object that the query picks. A namespace counts as being in itself.
func (m *Matcher) Matches(key []byte) bool {
	q := m.query
	if q.Kind == "" {
		if !q.Noisy && (bytes.HasPrefix(key, leasePrefix) || bytes.HasPrefix(key, eventPrefix)) {
			return false
		}
	} else if !bytes.HasSuffix(key, m.suffix) || !slices.ContainsFunc(m.prefixes, func(prefix []byte) bool { return bytes.HasPrefix(key, prefix) }) {
		return false
	}
	r, ok := ParseKey(string(key))
	switch {
	case !ok || (q.Name != "" && r.Name != q.Name):
		return false
	case q.Namespace == "" || r.Namespace == q.Namespace:
		return true
	}
	return r.Namespace == "" && (q.Kind != "" || q.ClusterWide || r == Ref{Resource: Namespaces, Name: q.Namespace})
}

// Kinds returns those that the query's Kind names, or an error if there is none.
func (m *Matcher) Kinds() ([]Kind, error) {
	if m.custom && len(m.kinds) == 0 {
		return nil, fmt.Errorf("the cluster had no kind called %q at that time; `quorate history log crd` lists its custom kinds", m.query.Kind)
	}
	return m.kinds, nil
}

// Ref returns the one object that a query with a Name picks. As in kubectl, the namespace is "default" unless one is given.
func (m *Matcher) Ref() (Ref, error) {
	kinds, err := m.Kinds()
	if err != nil {
		return Ref{}, err
	} else if len(kinds) > 1 {
		return Ref{}, fmt.Errorf("%q names several kinds; write %s or %s", m.query.Kind, kinds[0].GroupResource, kinds[1].GroupResource)
	}
	r := Ref{Resource: kinds[0].GroupResource, Name: m.query.Name}
	if kinds[0].Namespaced {
		r.Namespace = cmp.Or(m.query.Namespace, "default")
	}
	return r, nil
}
