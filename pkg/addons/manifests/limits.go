package manifests

import (
	"bytes"
	"encoding/json"
	"fmt"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"quorate.dev/quorate/pkg/base/limited"
)

// The limits of a file, beside limited.MaxManifest. Memory goes by the number of values as much as by bytes.
const (
	maxObjects       = 25_000
	maxValues        = 2_000_000
	maxAliasedSize   = 32 * limited.MiB
	maxAliasedValues = 500_000
)

// The limits of a part of it.
const (
	// maxObject is the largest request that the Kubernetes API takes.
	maxObject = 3 * limited.MiB
	// maxDocument leaves room for an object's indentation and comments.
	maxDocument = 8 * limited.MiB
	maxList     = 64 * limited.MiB
	// maxSeparators bounds the parser's memory before it runs: no value comes without a separator.
	maxSeparators = 1_500_000
)

// A tally adds up a file's documents, and refuses the one that passes a limit.
type tally struct {
	values, aliasedValues int
	aliasedSize           limited.Size
}

// addDocument refuses a document that would take too much memory to convert.
func (t *tally) addDocument(document []byte) error {
	limit := maxDocument
	if bytes.Contains(document, []byte("items")) { // it may be a List
		limit = maxList
	}
	const split = "make each object a document of its own, with --- between them"
	size, separators := count(document)
	switch {
	case limited.Size(len(document)) > limit:
		return fmt.Errorf("it is larger than %s; %s", limit, split)
	case size > maxList:
		return fmt.Errorf("as JSON it is larger than %s; %s", maxList, split)
	case separators > maxSeparators:
		return fmt.Errorf("it has more than %d commas, colons and other separators; %s", maxSeparators, split)
	case bytes.IndexByte(document, '&') < 0, bytes.IndexByte(document, '*') < 0, json.Valid(document):
		return nil // it has no alias
	}
	var root yaml.Node
	if err := yaml.Unmarshal(document, &root); err != nil {
		return notObjects(err)
	}
	extent, err := limited.MeasureYAML(&root, limited.MaxManifest)
	if err != nil {
		return err
	}
	t.aliasedSize += extent.AliasedSize
	t.aliasedValues += extent.AliasedValues
	if t.aliasedSize > maxAliasedSize || t.aliasedValues > maxAliasedValues {
		return fmt.Errorf("the file's aliases stand for more than %s, or %d fields and list items; use fewer aliases",
			maxAliasedSize, maxAliasedValues)
	}
	return nil
}

// count returns about how long a document is once JSON has escaped it, and how many of its
// characters can begin a field or a list item, also inside strings.
func count(document []byte) (size limited.Size, separators int) {
	size = limited.Size(len(document))
	for i, c := range document {
		switch c {
		case '<', '>', '&':
			size += limited.Size(len(`\u003c`)) - 1
		case ',', ':', '?', '[', '{':
			separators++
		case '-': // before white space, some of which is not ASCII
			if i+1 == len(document) || document[i+1] <= ' ' || document[i+1] > '~' {
				separators++
			}
		}
	}
	return size, separators
}

// addObject refuses an object that Kubernetes would, or one too many for the memory.
func (t *tally) addObject(object *unstructured.Unstructured) error {
	size, depth := t.addValue(object.Object)
	switch {
	case size > maxObject:
		return fmt.Errorf("%.64s %.253s is larger than the %s that Kubernetes takes; make it smaller",
			object.GetKind(), object.GetName(), maxObject)
	case depth > limited.MaxDepth:
		return fmt.Errorf("it is nested more than %d levels deep; flatten it", limited.MaxDepth)
	case t.values > maxValues:
		return fmt.Errorf("with it the file has more than %d fields and list items; split the file", maxValues)
	}
	return nil
}

// addValue returns the length of a value's keys and strings, and how deeply it is nested.
func (t *tally) addValue(value any) (size limited.Size, depth int) {
	add := func(key string, inner any) {
		t.values++
		innerSize, innerDepth := t.addValue(inner)
		size, depth = size+limited.Size(len(key))+innerSize, max(depth, innerDepth+1)
	}
	switch value := value.(type) {
	case string:
		size = limited.Size(len(value))
	case []any:
		for _, item := range value {
			add("", item)
		}
	case map[string]any:
		for key, field := range value {
			add(key, field)
		}
	}
	return size, depth
}
