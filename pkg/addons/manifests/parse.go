package manifests

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/rancher/wrangler/v3/pkg/apply"
	"github.com/rancher/wrangler/v3/pkg/yaml"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"quorate.dev/quorate/pkg/base/limited"
)

// parse returns a file's objects. It checks each document before it converts it, and stops at
// the first limit that is passed.
func parse(data []byte) ([]*unstructured.Unstructured, error) {
	text := &io.LimitedReader{R: transform.NewReader(bytes.NewReader(data), unicode.BOMOverride(unicode.UTF8.NewDecoder()))}
	documents := utilyaml.NewYAMLReader(bufio.NewReader(text))
	var objects []*unstructured.Unstructured
	var total tally
	for n := 1; ; n++ {
		// The reader copies a document several times. One that is cut off here is still too large.
		text.N = int64(maxList + limited.MiB)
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

func parseDocument(document []byte, total *tally) ([]*unstructured.Unstructured, error) {
	values, err := splitJSON(document)
	if err != nil {
		return nil, err
	}
	var objects []*unstructured.Unstructured
	for _, value := range values {
		if err := total.addDocument(value); err != nil {
			return nil, err
		}
		more, err := yaml.ToObjects(bytes.NewReader(value))
		if runtime.IsMissingKind(err) { // whose text is the whole document, which may be a Secret
			return nil, notObjects(errors.New("kind is missing"))
		} else if err != nil {
			return nil, cmp.Or(limited.BehindYAMLError(err, value), notObjects(err))
		}
		for _, object := range more {
			if objects, err = appendObject(objects, object.(*unstructured.Unstructured), total); err != nil {
				return nil, err
			}
		}
	}
	return objects, nil
}

// splitJSON cuts up JSON objects that follow each other, as jq prints them. Any other document is one value.
func splitJSON(document []byte) (values [][]byte, err error) {
	if !utilyaml.IsJSONBuffer(document) || limited.Size(len(document)) > maxList {
		return [][]byte{document}, nil
	}
	for decoder := json.NewDecoder(bytes.NewReader(document)); len(values) <= maxObjects; {
		var value json.RawMessage
		switch err := decoder.Decode(&value); {
		case errors.Is(err, io.EOF):
			return values, nil
		case err != nil && len(values) > 0 && bytes.HasPrefix(bytes.TrimSpace(document[decoder.InputOffset():]), []byte("{")):
			return nil, notObjects(err)
		case err != nil: // YAML may begin with a brace too. Behind a comment, the library takes it for that.
			return [][]byte{append([]byte("#\n"), document...)}, nil //nolint:nilerr // it is no error in YAML
		}
		values = append(values, value)
	}
	return values, nil // which are too many
}

// serverFields are in an object that was saved from a cluster. The API would refuse them in a new one.
var serverFields = []string{"resourceVersion", "uid", "creationTimestamp", "generation", "managedFields", "selfLink"}

// appendObject adds an object as it is to be applied, or the items of a List inside a List.
func appendObject(objects []*unstructured.Unstructured, object *unstructured.Unstructured, total *tally) ([]*unstructured.Unstructured, error) {
	if strings.HasSuffix(object.GetKind(), "List") && object.IsList() {
		err := object.EachListItem(func(item runtime.Object) (err error) {
			objects, err = appendObject(objects, item.(*unstructured.Unstructured), total)
			return err
		})
		return objects, err
	}
	if metadata, ok := object.Object["metadata"].(map[string]any); ok {
		maps.DeleteFunc(metadata, func(key string, value any) bool { return value == nil || slices.Contains(serverFields, key) })
		for _, field := range []string{"labels", "annotations"} {
			pairs, _ := metadata[field].(map[string]any)
			maps.DeleteFunc(pairs, func(key string, _ any) bool {
				return strings.HasPrefix(key, apply.LabelPrefix) || key == digestAnnotation || key == guardAnnotation
			})
		}
	}
	return append(objects, object), total.addObject(object)
}

// notObjects shortens a parser's error, which may quote a value of any length.
func notObjects(err error) error {
	return fmt.Errorf("it is not Kubernetes objects in YAML or JSON: %.300s", err.Error())
}
