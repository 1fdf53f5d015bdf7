package helmrun

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"helm.sh/helm/v4/pkg/chart/common/util"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/strvals"
	"k8s.io/apimachinery/pkg/util/intstr"

	"quorate.dev/quorate/pkg/addons/helmchart"
)

func merge(j helmchart.Job) (map[string]any, error) {
	merged := map[string]any{}
	for _, v := range j.Values {
		values, err := loader.LoadValues(strings.NewReader(v.YAML))
		if err != nil && v.Secret != "" { // which may quote it
			return nil, fmt.Errorf("%s is not a YAML object; correct it", v.From)
		} else if err != nil {
			return nil, fmt.Errorf("%s is not a YAML object: %w; correct it", v.From, err)
		}
		merged = loader.MergeMaps(merged, values)
	}
	for _, key := range slices.Sorted(maps.Keys(j.Set)) {
		if err := set(merged, key, j.Set[key]); err != nil {
			return nil, fmt.Errorf("set %s: %w; write it as for `helm --set`, or use values", key, err)
		}
	}
	return merged, nil
}

var (
	list = regexp.MustCompile(`(?s)^\{[^{}]*\}$`)
	// special matches what Helm would read as syntax in a text, and a comma that has been escaped for it already.
	special = regexp.MustCompile(`\\,|[\\,{]`)
)

// set gives a key a number, true, false, null, a list in braces, or else the text as it stands.
func set(values map[string]any, key string, value intstr.IntOrString) error {
	text := value.String()
	switch {
	case value.Type == intstr.Int || slices.Contains([]string{"true", "false", "null"}, strings.ToLower(text)):
		return strvals.ParseInto(key+"="+text, values)
	case !list.MatchString(text) || strings.Contains(text, `"`): // JSON is text
		text = special.ReplaceAllStringFunc(text, func(match string) string { return `\` + match[len(match)-1:] })
	}
	return strvals.ParseIntoString(key+"="+text, values)
}

// validate checks values against a chart's schemas as Helm does, except that these cannot refer to files.
func validate(c *chart.Chart, values map[string]any) error {
	if err := chartutil.ProcessDependencies(c, values); err != nil {
		return err
	}
	all, err := util.CoalesceValues(c, values)
	if err != nil {
		return err
	}
	return validateTree(c, all)
}

func validateTree(c *chart.Chart, values map[string]any) (err error) {
	if c.Schema != nil {
		if err = validateOne(c.Schema, values); err != nil {
			err = fmt.Errorf("the values do not fit the schema of chart %s: %w", c.Name(), err)
		}
	}
	for _, sub := range c.Dependencies() {
		if own, ok := values[sub.Name()].(map[string]any); ok {
			err = errors.Join(err, validateTree(sub, own))
		}
	}
	return err
}

func validateOne(text []byte, values map[string]any) error {
	const name = "file:///values.schema.json"
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	if err != nil {
		return err
	}
	compiler, web := jsonschema.NewCompiler(), &util.HTTPURLLoader{Timeout: fetchTimeout}
	compiler.UseLoader(jsonschema.SchemeURLLoader{"http": web, "https": web, "urn": anything{}})
	if err := compiler.AddResource(name, document); err != nil {
		return err
	}
	schema, err := compiler.Compile(name)
	if err != nil {
		return err
	}
	return schema.Validate(values)
}

// anything loads the schema that all values fit, as Helm does for a URN.
type anything struct{}

func (anything) Load(string) (any, error) { return true, nil }
