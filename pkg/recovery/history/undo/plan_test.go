package undo

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"quorate.dev/quorate/pkg/addons/localpath"
	"quorate.dev/quorate/pkg/base/trash"
	"quorate.dev/quorate/pkg/kube/objects"
)

type world map[objects.Ref]*objects.Object

func (w world) Refs() []objects.Ref { return slices.SortedFunc(maps.Keys(w), objects.Ref.Compare) }

func (w world) Get(r objects.Ref) (*objects.Object, error) { return w[r], nil }

// parseRef reads KIND/NAME, which is in the namespace shop if its kind has one. Any unknown kind is a custom one.
func parseRef(text string) objects.Ref {
	word, name, _ := strings.Cut(text, "/")
	kind, ok := objects.FindBuiltIn(word)
	if !ok {
		kind = objects.Kind{GroupResource: schema.ParseGroupResource(word), Namespaced: true}
	}
	r := objects.Ref{Resource: kind.GroupResource, Name: name}
	if kind.Namespaced {
		r.Namespace = "shop"
	}
	return r
}

// parseWorld reads lines of KIND/NAME and YAML. An object's UID is its name, unless it has one.
func parseWorld(t *testing.T, input string) world {
	w := world{}
	for line := range strings.Lines(input) {
		name, body, _ := strings.Cut(strings.TrimSpace(line), " ")
		r, o := parseRef(name), &objects.Object{}
		text, err := yaml.YAMLToJSON(fmt.Appendf(nil, "{apiVersion: v1, kind: Any, %s}", body))
		require.NoError(t, err, line)
		require.NoError(t, o.UnmarshalJSON(text))
		if o.SetName(r.Name); o.GetUID() == "" {
			o.SetUID(types.UID(r.Name))
		}
		w[r] = o
	}
	return w
}

// "then" and "now" set the stored and the live objects. "recover" prints the plan, and with show= what one step writes.
// trash=NODE/VOLUME says that a deleted volume's folder is kept.
func TestPlans(t *testing.T) {
	var then, now world
	datadriven.RunTest(t, "testdata/plans.txt", func(t *testing.T, d *datadriven.TestData) string {
		switch d.Cmd {
		case "then":
			then = parseWorld(t, d.Input)
			return ""
		case "now":
			now = parseWorld(t, d.Input)
			return ""
		}
		args := map[string]string{}
		for _, arg := range d.CmdArgs {
			args[arg.Key] = strings.Join(arg.Vals, "")
		}
		s, err := Select(then, parseRef(d.CmdArgs[0].Key), sets.New(types.UID(args["finished"])))
		if err != nil {
			return err.Error()
		}
		live := Live{objects: world{}, served: map[schema.GroupResource][]string{}}
		for r := range then {
			if _, builtIn := objects.BuiltIn(r.Resource); builtIn {
				live.served[r.Resource] = []string{"v1"}
			}
		}
		for r, o := range now {
			if slices.Contains(s.lookups(), r) || r.Resource == objects.Services {
				live.objects[r] = o
			}
		}
		if node, volume, kept := strings.Cut(args["trash"], "/"); kept {
			live.trash = []localpath.Record{{Node: node, Entry: trash.Entry{Volume: volume}}}
		}
		var out strings.Builder
		for _, r := range live.Going(s) {
			fmt.Fprintln(&out, "await", r)
		}
		if d.HasArg("dry-run") {
			live = live.Without(live.Going(s))
		}
		for _, step := range NewPlan(s, live, Options{Overwrite: d.HasArg("overwrite"), AllowEmptyVolumes: d.HasArg("allow-empty")}) {
			fmt.Fprintln(&out, strings.TrimSpace(fmt.Sprint(step.Action, " ", step.Ref, " ", strings.Join(step.Notes, "; "))))
			if step.Ref != parseRef(args["show"]) {
				continue
			}
			written := step.patch
			if step.Action == Create {
				written, err = step.body.MarshalJSON()
				require.NoError(t, err)
			}
			fmt.Fprintln(&out, " ", strings.TrimSpace(string(written)))
			if d.HasArg("needs") {
				fmt.Fprintln(&out, "  after", step.needs)
			}
			for _, o := range step.owners {
				fmt.Fprintf(&out, "  owned by %s %q\n", o.ref, o.reference.UID)
			}
		}
		return out.String()
	})
}
