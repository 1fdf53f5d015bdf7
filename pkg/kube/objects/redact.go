package objects

import (
	"encoding/base64"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// HideValues replaces a Secret's values by their sizes. One that differs in earlier, which may be nil, is marked as changed.
func HideValues(secret, earlier *Object) *Object {
	secret = secret.DeepCopy()
	data, _, _ := unstructured.NestedStringMap(secret.Object, "data")
	var before, noted map[string]string
	if earlier != nil {
		before, _, _ = unstructured.NestedStringMap(earlier.Object, "data")
		noted = earlier.GetAnnotations()
	}
	for key, value := range data {
		plain, _ := base64.StdEncoding.DecodeString(value)
		if data[key] = fmt.Sprintf("(hidden, %d bytes)", len(plain)); before[key] != "" && before[key] != value {
			data[key] = fmt.Sprintf("(hidden, %d bytes, changed)", len(plain))
		}
	}
	if len(data) > 0 {
		_ = unstructured.SetNestedStringMap(secret.Object, data, "data") // the top level is a map
	}
	// kubectl apply and other tools keep a copy of the whole Secret in an annotation.
	annotations := secret.GetAnnotations()
	for key, value := range annotations {
		if len(value) > maxPlainAnnotation || strings.HasPrefix(value, "{") {
			if annotations[key] = "(hidden)"; noted[key] != "" && noted[key] != value {
				annotations[key] = "(hidden, changed)"
			}
		}
	}
	secret.SetAnnotations(annotations)
	return secret
}

// maxPlainAnnotation is the length past which an annotation may be such a copy, compressed.
const maxPlainAnnotation = 100
