package manifests

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	wrangleryaml "github.com/rancher/wrangler/v3/pkg/yaml"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"quorate.dev/quorate/internal/limited"
)

// The limits of a file, beside limited.MaxManifest. Memory goes by the number of values as much as by bytes.
const (
	maxObjects = 25_000
	maxValues  = 2_000_000
)

// The limits of one document, which may be a List of many objects.
const (
	maxDocument = 64 * limited.MiB
	// maxSeparators bounds the parser's memory before it runs: no value comes without a separator.
	maxSeparators = 1_500_000
	// maxAliased is how much aliases may add.
	maxAliased = 16 * limited.MiB
	// maxObject is the largest request that the Kubernetes API takes.
	maxObject = 3 * limited.MiB
)

// parse returns a file's objects. It checks each document before it converts it, and stops at
// the first limit that is passed.
func parse(data []byte) ([]runtime.Object, error) {
	text := transform.NewReader(bytes.NewReader(data), unicode.BOMOverride(unicode.UTF8.NewDecoder()))
	documents := utilyaml.NewYAMLReader(bufio.NewReader(text))
	var objects []runtime.Object
	var total tally
	for n := 1; ; n++ {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, notObjects(err)
		}
		more, err := parseDocument(document, &total)
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", n, err)
		}
		if objects = append(objects, more...); max(n, len(objects)) > maxObjects {
			return nil, fmt.Errorf("it has more than %d documents or objects; split the file", maxObjects)
		}
	}
}

func parseDocument(document []byte, total *tally) ([]runtime.Object, error) {
	if err := checkDocument(document); err != nil {
		return nil, err
	}
	objects, err := wrangleryaml.ToObjects(bytes.NewReader(document))
	if runtime.IsMissingKind(err) { // whose text is the whole document, which may be a Secret
		return nil, notObjects(errors.New("kind is missing"))
	} else if err != nil {
		return nil, notObjects(err)
	}
	for _, object := range objects {
		u, before := object.(*unstructured.Unstructured), total.size
		total.add(u.Object, 0)
		if total.size-before > maxObject {
			return nil, fmt.Errorf("%.64s %.253s is larger than the %s that Kubernetes takes; make it smaller",
				u.GetKind(), u.GetName(), maxObject)
		}
	}
	return objects, total.check()
}

// notObjects shortens a parser's error, which may quote a value of any length.
func notObjects(err error) error {
	return fmt.Errorf("it is not Kubernetes objects in YAML or JSON: %.300s", err.Error())
}

// checkDocument refuses a document that would take too much memory to convert.
func checkDocument(document []byte) error {
	const split = "make each object a document of its own, with --- between them"
	size := limited.Size(len(document))
	switch {
	case size > maxDocument:
		return fmt.Errorf("it is larger than %s; %s", maxDocument, split)
	case separators(document) > maxSeparators:
		return fmt.Errorf("it has more than %d commas, colons and other separators; %s", maxSeparators, split)
	case utilyaml.IsJSONBuffer(document) || !bytes.Contains(document, []byte("&")) || !bytes.Contains(document, []byte("*")):
		return nil // it has no alias
	}
	var root yaml.Node
	if err := yaml.Unmarshal(document, &root); err != nil {
		return notObjects(err)
	}
	// Rounded up, for the error's sake.
	_, err := limited.MeasureYAML(&root, (size/limited.MiB+1)*limited.MiB+maxAliased)
	return err
}

// separators counts the characters that can begin a field or a list item, also inside strings.
func separators(document []byte) (n int) {
	for i, c := range document {
		switch c {
		case ',', ':', '?', '[', '{':
			n++
		case '-': // before white space, some of which is not ASCII
			if i+1 == len(document) || document[i+1] <= ' ' || document[i+1] > '~' {
				n++
			}
		}
	}
	return n
}

// A tally adds up decoded objects.
type tally struct {
	size          limited.Size
	values, depth int
}

func (t tally) check() error {
	switch {
	case t.depth > limited.MaxDepth:
		return fmt.Errorf("it is nested more than %d levels deep; flatten it", limited.MaxDepth)
	case t.values > maxValues:
		return fmt.Errorf("with it the file has more than %d fields and list items; split the file", maxValues)
	case t.size > limited.MaxManifest:
		return fmt.Errorf("with it the file, its aliases expanded, is larger than %s; split the file", limited.MaxManifest)
	}
	return nil
}

func (t *tally) add(value any, depth int) {
	t.depth = max(t.depth, depth)
	switch value := value.(type) {
	case string:
		t.size += limited.Size(len(value))
	case []any:
		t.values += len(value)
		for _, item := range value {
			t.add(item, depth+1)
		}
	case map[string]any:
		t.values += len(value)
		for key, field := range value {
			t.size += limited.Size(len(key))
			t.add(field, depth+1)
		}
	}
}
