package helmrun

import (
	"cmp"
	"encoding/base64"
	"slices"
	"strconv"
	"strings"

	"helm.sh/helm/v4/pkg/chart/v2/loader"

	"quorate.dev/quorate/pkg/addons/helmchart"
)

// shortestSecret keeps values such as "on" or 80 from blanking out half of a message.
const shortestSecret = 4

// redact takes what came from Secrets out of a failure's message, which those who cannot read them may see.
func redact(message string, j helmchart.Job) string {
	texts := []string{j.Access.Password}
	for _, v := range j.Values {
		if v.Secret != "" {
			values, _ := loader.LoadValues(strings.NewReader(v.YAML)) // merge quotes none that it cannot read
			texts = append(texts, leaves(values)...)
		}
	}
	// The longest come first, as one may begin with another.
	slices.SortFunc(texts, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, text := range texts {
		if len(text) >= shortestSecret {
			quoted := strconv.Quote(text)
			for _, form := range []string{text, quoted[1 : len(quoted)-1], base64.StdEncoding.EncodeToString([]byte(text))} {
				pairs = append(pairs, form, "[from a Secret]")
			}
		}
	}
	return strings.NewReplacer(pairs...).Replace(message)
}

func leaves(value any) (texts []string) {
	switch value := value.(type) {
	case map[string]any:
		for _, inner := range value {
			texts = append(texts, leaves(inner)...)
		}
	case []any:
		for _, inner := range value {
			texts = append(texts, leaves(inner)...)
		}
	case string:
		return []string{value}
	case float64:
		return []string{strconv.FormatFloat(value, 'f', -1, 64), strconv.FormatFloat(value, 'g', -1, 64)}
	}
	return texts
}
