package limited

import (
	"fmt"

	"go.yaml.in/yaml/v3"
)

// MaxDepth is how deeply lists and maps may be nested.
const MaxDepth = 500

// Extent is how much a YAML document holds once each alias is replaced by what it stands for.
type Extent struct {
	// Size is the length of all keys and values, and one more for each.
	Size Size
	// Values counts the fields and list items.
	Values int
	// AliasedSize and AliasedValues are the parts of those that aliases add.
	AliasedSize   Size
	AliasedValues int
	depth         int
}

// MeasureYAML returns a parsed document's extent, without expanding its aliases. It refuses one
// that is over limit, too deep, or endless. The YAML libraries count aliases, but not their bytes.
func MeasureYAML(document *yaml.Node, limit Size) (Extent, error) {
	return measurer{limit, map[*yaml.Node]Extent{}}.measure(document)
}

type measurer struct {
	limit Size
	// anchored holds the nodes that have an anchor and have been measured to their end.
	anchored map[*yaml.Node]Extent
}

func (m measurer) measure(n *yaml.Node) (Extent, error) {
	if n.Kind == yaml.AliasNode {
		e, ended := m.anchored[n.Alias]
		if !ended {
			return e, fmt.Errorf("line %d: an alias is inside its own anchor; remove it", n.Line)
		}
		e.AliasedSize, e.AliasedValues = e.Size, e.Values
		return e, nil
	}
	e := Extent{Size: Size(len(n.Value)) + 1}
	switch n.Kind {
	case yaml.MappingNode:
		e.Values = len(n.Content) / 2
	case yaml.SequenceNode:
		e.Values = len(n.Content)
	}
	for _, child := range n.Content {
		inner, err := m.measure(child)
		if err != nil {
			return e, err
		}
		e.Size, e.AliasedSize = e.Size+inner.Size, e.AliasedSize+inner.AliasedSize
		e.Values, e.AliasedValues = e.Values+inner.Values, e.AliasedValues+inner.AliasedValues
		e.depth = max(e.depth, inner.depth+1)
		if e.Size > m.limit {
			return e, fmt.Errorf("line %d: its aliases make it larger than %s; use fewer aliases", child.Line, m.limit)
		}
	}
	if e.depth > MaxDepth && n.Kind != yaml.DocumentNode {
		return e, fmt.Errorf("line %d: it is nested more than %d levels deep; flatten it", n.Line, MaxDepth)
	}
	if n.Anchor != "" {
		m.anchored[n] = e
	}
	return e, nil
}
