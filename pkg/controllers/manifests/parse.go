package manifests

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/rancher/wrangler/v3/pkg/yaml"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"quorate.dev/quorate/internal/limited"
)

// parse returns a file's objects. It checks each document before it converts it, and stops at
// the first limit that is passed.
func parse(data []byte) ([]runtime.Object, error) {
	text := &io.LimitedReader{R: transform.NewReader(bytes.NewReader(data), unicode.BOMOverride(unicode.UTF8.NewDecoder()))}
	documents := utilyaml.NewYAMLReader(bufio.NewReader(text))
	var objects []runtime.Object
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

func parseDocument(document []byte, total *tally) ([]runtime.Object, error) {
	if err := total.addDocument(document); err != nil {
		return nil, err
	}
	objects, err := yaml.ToObjects(bytes.NewReader(document))
	if runtime.IsMissingKind(err) { // whose text is the whole document, which may be a Secret
		return nil, notObjects(errors.New("kind is missing"))
	} else if err != nil {
		return nil, notObjects(err)
	}
	for _, object := range objects {
		if err := total.addObject(object.(*unstructured.Unstructured)); err != nil {
			return nil, err
		}
	}
	return objects, nil
}

// notObjects shortens a parser's error, which may quote a value of any length.
func notObjects(err error) error {
	return fmt.Errorf("it is not Kubernetes objects in YAML or JSON: %.300s", err.Error())
}
