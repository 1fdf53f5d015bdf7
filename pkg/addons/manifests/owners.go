package manifests

import (
	"bytes"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

var pointerEscapes = strings.NewReplacer("~", "~0", "/", "~1")

// controlledFields returns JSON pointers to the fields that a controller has set since quorate did.
// What is set through the scale subresource counts as a controller's, whoever sets it.
// A pointer ends at a list, whose items may be in another order in the file.
func controlledFields(managed []metav1.ManagedFieldsEntry) (pointers []string) {
	for _, entry := range managed {
		byHand := entry.Manager == "quorate" || strings.HasPrefix(entry.Manager, "kubectl")
		var fields fieldpath.Set
		if byHand && entry.Subresource != "scale" || entry.FieldsV1 == nil || fields.FromJSON(bytes.NewReader(entry.FieldsV1.GetRawBytes())) != nil {
			continue
		}
		for path := range fields.Leaves().All() {
			var pointer string
			for _, step := range path {
				if step.FieldName == nil {
					break
				}
				pointer += "/" + pointerEscapes.Replace(*step.FieldName)
			}
			if pointer != "" && !strings.HasPrefix(pointer, "/status/") {
				pointers = append(pointers, pointer)
			}
		}
	}
	slices.Sort(pointers)
	return slices.Compact(pointers)
}
