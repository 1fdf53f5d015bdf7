package history

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/kube/objects"
)

var noon = time.Date(2030, 1, 2, 12, 0, 0, 0, time.UTC)

// value is an object. Each of its managers is NAME@SECONDS, counted from noon.
func value(metadata, rest string, managers ...string) []byte {
	var entries []string
	for _, m := range managers {
		name, seconds, _ := strings.Cut(m, "@")
		after, _ := time.ParseDuration(seconds + "s")
		entries = append(entries, fmt.Sprintf(`{"manager": %q, "time": %q}`, name, noon.Add(after).Format(time.RFC3339)))
	}
	return fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Thing", "metadata": {%s, "managedFields": [%s]}, %s}`, metadata, strings.Join(entries, ","), rest)
}

const first, second, ending = `"uid": "1"`, `"uid": "2"`, `"uid": "1", "deletionTimestamp": "2030-01-02T12:00:00Z"`

func TestAWriteIsDescribed(t *testing.T) {
	old := value(first, `"spec": 1`, "helm@-60")
	for want, tc := range map[string]struct {
		old, now []byte
		inGap    bool
	}{
		"created helm ":                           {now: old},
		"updated edit ":                           {old: old, now: value(first, `"spec": 2`, "helm@-60", "edit@0")},
		"updated again ":                          {old: value(first, `"spec": 1`, "helm@-60", "again@0"), now: value(first, `"spec": 2`, "helm@-60", "again@0")},
		"updated  ":                               {old: old, now: value(first, `"spec": 2`, "helm@-60")},
		"updated kubelet status only":             {old: old, now: value(first, `"spec": 1, "status": 1`, "helm@-60", "kubelet@0")},
		"updated  deletion began":                 {old: old, now: value(ending, `"spec": 1`, "helm@-60")},
		"updated  unreadable":                     {old: old, now: []byte("k8s:enc:kms:")},
		"deleted  ":                               {old: old},
		"deleted  in the gap,created  in the gap": {old: old, now: value(second, `"spec": 1`, "helm@0"), inGap: true},
	} {
		var before *version
		if tc.old != nil {
			before = &version{value: tc.old}
		}
		var got []string
		for _, e := range describe(objects.Decoder{}, write{value: tc.now, at: backup.Point{Time: noon}, inGap: tc.inGap}, before, &version{value: tc.now}) {
			got = append(got, fmt.Sprint(e.Verb, " ", e.Manager, " ", e.Note))
		}
		require.Equal(t, want, strings.Join(got, ","))
	}
}

func TestTheMomentIsBeforeTheLatestDeletionBegan(t *testing.T) {
	for want, history := range map[int64][]string{
		0: {ending, "", second}, // it began before the record does
		1: {first, ending, ending, "", second},
		2: {first, first, second},
		4: {first, "", second, second, ""},
	} {
		var d deletion
		for before, metadata := range history {
			var o *objects.Object
			if metadata != "" {
				o = &objects.Object{}
				require.NoError(t, o.UnmarshalJSON(value(metadata, `"spec": 1`)))
			}
			d.see(o, backup.Point{Revision: int64(before)})
		}
		require.Equal(t, want, d.before.Revision, history)
	}
}

func TestADiffShowsThatHiddenAndUnreadableValuesChanged(t *testing.T) {
	sealed, noted := objects.Ref{Resource: objects.Secrets, Name: "a"}, objects.Ref{Resource: objects.Secrets, Name: "b"}
	state := func(word string) State {
		return State{Values: map[objects.Ref][]byte{
			sealed: []byte("k8s:enc:kms:" + word), noted: value(fmt.Sprintf(`"annotations": {"copy": "{%s}"}`, word), `"type": "Opaque"`),
		}}
	}
	var out strings.Builder
	differing, err := Format{}.Diff(&out, state("sesame"), state("barley"))
	require.ErrorContains(t, err, "cannot read secret/a")
	require.Equal(t, 2, differing)
	require.Contains(t, out.String(), "+    copy: (hidden, changed)")
	require.NotRegexp(t, "sesame|barley", out.String())
}
