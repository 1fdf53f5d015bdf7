package applier

import (
	"strings"
	"text/template"
)

// Render fills in a template that is part of the binary. Only a bug can make it fail.
func Render[T any](text string, values T) string {
	var out strings.Builder
	if err := template.Must(template.New("").Parse(text)).Execute(&out, values); err != nil {
		panic(err)
	}
	return out.String()
}
