package manifests

import (
	"encoding/json"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// A world has some servers with a copy of one file. Each letter of its contents is an object.
type world struct {
	record
	now   time.Time
	disks map[string]observed
}

func newWorld() *world { return &world{now: time.Unix(1e9, 0), disks: map[string]observed{}} }

func letters(contents string) (set keys) {
	for _, letter := range contents {
		set = append(set, key(letter))
	}
	return set.with(nil)
}

// put writes a file while its server is stopped.
func (w *world) put(server, contents string) {
	w.now = w.now.Add(time.Minute)
	w.disks[server] = observed{server: server, version: version(contents), objects: letters(contents), modified: w.now}
}

func (w *world) look(servers ...string) {
	for _, server := range servers {
		w.now = w.now.Add(time.Minute)
		s := w.disks[server]
		s.now, s.revision = w.now, w.now.Unix()
		w.record = w.with(s)
		s.watched = false
		w.disks[server] = s
	}
}

// edit writes a file while its servers run.
func (w *world) edit(contents string, servers ...string) {
	for _, server := range servers {
		w.put(server, contents)
		s := w.disks[server]
		s.watched = true
		w.disks[server] = s
		w.look(server)
	}
}

func (w *world) remove(server string) {
	delete(w.disks, server)
	w.record = w.keeping(func(other string) bool { return other != server })
}

// outcome lets all servers look, and returns the version that is applied and the objects that may be deleted.
func (w *world) outcome() string {
	w.look(slices.Sorted(maps.Keys(w.disks))...)
	var doomed keys
	for _, server := range w.holders() {
		doomed = doomed.with(w.Copies[server].Left.without(w.held()))
	}
	text := string(w.Current) + " -"
	for _, k := range doomed {
		text += string(rune(k))
	}
	return strings.TrimSuffix(text, " -")
}

func TestWhichCopyIsApplied(t *testing.T) {
	for name, c := range map[string]struct {
		story func(w *world)
		want  string
	}{
		"a server that was off":                {func(w *world) { w.edit("ABC", "a", "b") }, "ABC"},
		"what no copy holds is deleted":        {func(w *world) { w.edit("ABC", "a", "b"); w.edit("AD", "a", "b") }, "AD -C"},
		"what a server that is gone held goes": {func(w *world) { w.edit("A", "a", "b"); w.remove("c") }, "A -B"},
		"what never left a copy stays":         {func(w *world) { w.edit("ABC", "a"); w.edit("ABD", "b"); w.remove("a") }, "ABD"},
		"going back is a change":               {func(w *world) { w.edit("ABC", "a", "b", "c"); w.edit("AB", "b") }, "AB"},
		"catching up is not":                   {func(w *world) { w.edit("ABC", "a"); w.edit("ABCD", "a"); w.edit("ABC", "b") }, "ABCD"},
		"nor is writing the same again":        {func(w *world) { w.edit("ABC", "a"); w.edit("AB", "c") }, "ABC"},
		"a change while stopped":               {func(w *world) { w.put("c", "ABC") }, "ABC"},
		"unless another came later":            {func(w *world) { w.put("c", "ABC"); w.edit("ABD", "a") }, "ABD"},
		"a new server with an earlier version": {func(w *world) { w.edit("ABC", "a"); w.put("d", "AB") }, "ABC"},
		"or with one that was never seen":      {func(w *world) { w.put("d", "A") }, "AB"},
		"which counts once it is the only one": {func(w *world) { w.put("d", "A"); w.look("d"); w.remove("a"); w.remove("b"); w.remove("c") }, "A"},
		"an earlier one never does":            {func(w *world) { w.edit("ABC", "a"); w.remove("a") }, "ABC"},
		"a disk that is rolled back": {func(w *world) {
			before := w.disks["a"]
			w.edit("ABC", "a", "b", "c")
			w.disks["a"] = before
		}, "ABC"},
		"also with the only copy": {func(w *world) {
			w.remove("b")
			w.remove("c")
			before := w.disks["a"]
			w.edit("ABC", "a")
			w.disks["a"] = before
		}, "ABC"},
		"or with new times": {func(w *world) { w.edit("ABC", "a", "b", "c"); w.put("a", "AB") }, "ABC"},
		"going back on all while they are stopped": {func(w *world) {
			w.edit("ABC", "a", "b", "c")
			for _, server := range []string{"a", "b", "c"} {
				w.put(server, "AB")
			}
		}, "AB -C"},
		"after a restore, the latest change counts": {func(w *world) {
			backup := w.record
			w.edit("ABC", "b")
			w.edit("ABCD", "a")
			w.record = backup
		}, "ABCD"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			w.edit("AB", "a", "b", "c")
			c.story(w)
			require.Equal(t, c.want, w.outcome())
			require.Equal(t, c.want, w.outcome())
		})
	}
}

func TestAfterATakeoverTheNewestFileCountsAndNothingIsDeleted(t *testing.T) {
	for _, order := range [][]string{{"old", "new"}, {"new", "old"}} {
		w := newWorld()
		w.put("old", "AB")
		w.put("new", "AC")
		w.look(order...)
		require.Equal(t, "AC", w.outcome())
	}
}

func TestCopiesNeverTakeTurns(t *testing.T) {
	for seed := range uint64(300) {
		r, w := rand.New(rand.NewPCG(seed, 0)), newWorld()
		var saved []observed
		for range 30 {
			server, contents := string(rune('a'+r.IntN(4))), []string{"A", "AB", "ABC", "BC", "CD", "AD"}[r.IntN(6)]
			switch r.IntN(5) {
			case 0:
				w.put(server, contents)
			case 1:
				w.remove(server)
			case 2:
				if len(saved) > 0 { // a disk is rolled back
					old := saved[r.IntN(len(saved))]
					w.disks[old.server] = old
				}
			default:
				w.edit(contents, server)
				saved = append(saved, w.disks[server])
			}
			w.outcome()
			settled := w.outcome()
			_, doomed, _ := strings.Cut(settled, "-")
			before, _ := json.Marshal(w.record)
			for server, disk := range w.disks {
				require.False(t, strings.ContainsAny(string(disk.version), doomed), "seed %d: %s holds what is deleted", seed, server)
				w.look(server)
				after, _ := json.Marshal(w.record)
				require.Equal(t, string(before), string(after), "seed %d", seed)
			}
		}
	}
}

func TestOfTwoFilesWithOneObjectTheLaterHasIt(t *testing.T) {
	w := newWorld()
	w.edit("AB", "a")
	all := records{"z.yaml": w.record}
	w.record = record{}
	w.edit("BC", "b")
	all["renamed.yaml"] = w.record
	require.Equal(t, letters("BC"), all.takenFrom("z.yaml"))
	require.Empty(t, all.takenFrom("renamed.yaml"))
	require.Equal(t, letters("ABC"), all.held())
}

func objectsIn(t *testing.T, documents ...string) []*unstructured.Unstructured {
	objects, err := parse([]byte(strings.Join(documents, "\n---\n")))
	require.NoError(t, err)
	for _, object := range objects {
		stampDigest(object)
	}
	return objects
}

func TestKeysFindObjectsAsTheClusterNamesThem(t *testing.T) {
	object := func(kind, namespace string) string {
		return "apiVersion: v1\nkind: " + kind + "\nmetadata: {name: a, namespace: '" + namespace + "'}"
	}
	text, err := json.Marshal(keysOf(objectsIn(t, object("ConfigMap", ""), object("Namespace", "ignored"))))
	require.NoError(t, err)
	var set keys
	require.NoError(t, json.Unmarshal(text, &set))
	for live, want := range map[string]bool{
		object("ConfigMap", "default"): true, object("Namespace", ""): true, object("ConfigMap", "other"): false, object("Secret", "default"): false,
	} {
		require.Equal(t, want, set.holds(objectsIn(t, live)[0]), live)
	}
}

func TestBesideAServerThatKeepsNoRecords(t *testing.T) {
	a, b := configMap+"data: {v: one}", strings.Replace(configMap, "name: a", "name: b", 1)
	changed := configMap + "data: {v: two}"
	cluster := func(documents ...string) (live []liveObject) {
		for _, object := range objectsIn(t, documents...) {
			live = append(live, liveObject{Unstructured: object})
		}
		return live
	}
	own := objectsIn(t, a)
	require.True(t, agrees(nil, own))
	require.True(t, agrees(cluster(a), own))
	require.False(t, agrees(cluster(changed), own))
	require.False(t, agrees(cluster(a, b), own))
	require.False(t, agrees(cluster(a), objectsIn(t, a, b)))

	seen := observed{server: "new", version: "1", objects: keysOf(own), waits: true}
	require.Empty(t, record{}.with(seen).Current)
	seen.waits = false
	r := record{}.with(seen)
	require.False(t, r.overwritten(cluster(a), own))
	require.True(t, r.overwritten(cluster(changed), own))
	require.True(t, r.overwritten(cluster(a, b), own))

	both := objectsIn(t, a, b)
	guard(cluster(a), both)
	require.Empty(t, both[0].GetLabels(), "it would take the label off again")
	require.NotEmpty(t, both[1].GetLabels())
	require.False(t, keptByItsAuthor(both[1]))
}

func TestTheFirstFormatOfARecordIsRead(t *testing.T) {
	var r record
	require.NoError(t, json.Unmarshal([]byte(`{"format": 1, "current": "2", "earlier": ["1"], "objects": {"1": "AAAAAAAAAEE=", "2": "AAAAAAAAAEI="},
		"copies": {"id-a": {"version": "2", "left": "AAAAAAAAAEE="}, "id-c": {"version": "1"}}}`), &r))
	require.Equal(t, letters("AB"), r.held())
	notes := survey{records: records{"app.yaml": r}, nodes: map[string]string{"id-a": "a", "id-c": "c"}}.notes()
	require.Len(t, notes, 1)
	require.Contains(t, notes[0].What, "app.yaml differ: that on a is applied; that on c is not")
}
