package config

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"sort"
	"strings"

	"go.yaml.in/yaml/v3"

	"quorate.dev/quorate/pkg/base/limited"
)

// An entry is one key of a config file. Its value stays a yaml.Node, so that
// 0644 and a token of digits are read as they were typed.
type entry struct {
	position
	key string
	// appends is set for key+.
	appends bool
	value   *yaml.Node
}

type position struct {
	file string
	line int
}

func (p position) String() string { return fmt.Sprintf("%s:%d", p.file, p.line) }

// parseYAML lists the keys of every document in text, in order. size counts what aliases stand for.
func parseYAML(file, text string) (entries []entry, size limited.Size, err error) {
	docs, err := documents(text)
	if err != nil {
		return nil, 0, syntaxError(file, text, err)
	}
	// Measured as one, since an alias may name an anchor in an earlier document.
	extent, err := limited.MeasureYAML(&yaml.Node{Kind: yaml.DocumentNode, Content: docs}, maxConfigSize)
	if err != nil {
		return nil, 0, fmt.Errorf("%s: %w", file, err)
	}
	for _, doc := range docs {
		if isNull(doc) {
			continue
		}
		if doc.Kind != yaml.MappingNode {
			return nil, 0, fmt.Errorf("%s: this is not a setting; write `key: value`, with a space after the colon", position{file, doc.Line})
		}
		for i := 0; i < len(doc.Content); i += 2 {
			key, appends := strings.CutSuffix(doc.Content[i].Value, "+")
			entries = append(entries, entry{position{file, doc.Content[i].Line}, key, appends, doc.Content[i+1]})
		}
	}
	return entries, extent.Size, nil
}

func documents(text string) ([]*yaml.Node, error) {
	var docs []*yaml.Node
	for dec := yaml.NewDecoder(strings.NewReader(text)); ; {
		var doc yaml.Node
		if err := dec.Decode(&doc); errors.Is(err, io.EOF) {
			return docs, nil
		} else if err != nil {
			return nil, err
		}
		docs = append(docs, doc.Content...)
	}
}

var yamlErrorPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)

// syntaxError blames the line after the longest start of text that parses. The
// parser's own line number is often absent, or that of the enclosing block.
func syntaxError(file, text string, err error) error {
	lines := strings.SplitAfter(text, "\n")
	good := goodLines(lines, len(text))
	problem := yamlErrorPrefix.ReplaceAllString(err.Error(), "")
	remedy := "write `key: value`, line up the indentation, and quote values that have special characters"
	switch slip, cure := limited.YAMLSlip(lines[good]); {
	case strings.Contains(problem, "anchor"):
		// The parser's message holds the value.
		problem, remedy = "a value starts with *", "put it in quotes"
	case slip != "":
		problem, remedy = slip, cure
	}
	return fmt.Errorf("%s: broken YAML: %s; %s", position{file, good + 1}, problem, remedy)
}

// goodLines returns the number of lines in the longest start that parses, short of the whole.
func goodLines(lines []string, size int) int {
	broken := func(n int) bool {
		_, err := documents(strings.Join(lines[:n], ""))
		return err != nil
	}
	// Trying every start of a long file takes hours. Bisecting may stop early, at a value of several lines.
	const maxWork = 4 << 20
	if len(lines)*size > maxWork {
		return sort.Search(len(lines)-1, func(n int) bool { return broken(n + 1) })
	}
	good := len(lines) - 1
	for good > 0 && broken(good) {
		good--
	}
	return good
}

func isNull(n *yaml.Node) bool {
	return n.Kind == yaml.ScalarNode && n.Tag == "!!null" && n.Anchor == ""
}

func dealias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// items returns the entry's scalar, or the elements of its list.
func (e entry) items() ([]item, error) {
	nodes := []*yaml.Node{dealias(e.value)}
	if nodes[0].Kind == yaml.SequenceNode {
		nodes = nodes[0].Content
	}
	var items []item
	for _, n := range nodes {
		where := fmt.Sprintf("%s: %s", position{e.file, n.Line}, e.key)
		if n = dealias(n); isNull(n) {
			continue
		}
		if err := checkScalar(n); err != nil {
			return nil, fmt.Errorf("%s: %w", where, err)
		}
		items = append(items, item{n.Value, where})
	}
	return items, nil
}

// checkScalar refuses what YAML reads as something other than the writer meant.
func checkScalar(n *yaml.Node) error {
	switch {
	case n.Kind != yaml.ScalarNode:
		return errors.New("expected a value or a list of values; write pairs as `- name=value`, and quote a value that has `: ` or brackets")
	case !strings.HasPrefix(n.Tag, "!!"), n.Anchor != "" && n.Value == "":
		return errors.New("YAML drops a word that starts with ! or &; put the value in quotes")
	case strings.ContainsRune(n.Value, '\ufffd'):
		return errors.New("the value is not valid text; save the file as UTF-8")
	case n.Style == 0 && strings.IndexAny(n.Value, "“”‘’„") == 0:
		return errors.New(`the value is in typographic quotes; use plain " instead`)
	}
	return nil
}
