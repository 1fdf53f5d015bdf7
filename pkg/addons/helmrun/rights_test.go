package helmrun

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/pkg/addons/helmchart"
)

var alice, bob = helmchart.Author{Format: 1, Username: "alice"}, helmchart.Author{Format: 1, Username: "bob"}

func TestOtherAuthorsTryEachRequestFirst(t *testing.T) {
	for _, c := range []struct {
		method, refused string
		want            []string
	}{
		{http.MethodPost, "", []string{"bob dryRun=All body", "alice  body"}},
		{http.MethodDelete, "", []string{"bob dryRun=All ", "alice  body"}},
		{http.MethodPatch, "bob", []string{"bob dryRun=All body"}},
		{http.MethodGet, "alice", []string{"bob  body", "alice  body"}},
	} {
		var seen []string
		limit := &rights{authors: helmchart.Authors{alice, bob}}
		request, err := http.NewRequestWithContext(t.Context(), c.method, "https://127.0.0.1/api", strings.NewReader("body"))
		require.NoError(t, err)
		response, err := limit.wrap(roundTripper(func(r *http.Request) (*http.Response, error) {
			body, err := io.ReadAll(r.Body)
			user := r.Header.Get("Impersonate-User")
			seen = append(seen, fmt.Sprintf("%s %s %s", user, r.URL.RawQuery, body))
			return &http.Response{StatusCode: cmp.Or(map[string]int{c.refused: http.StatusForbidden}[user], http.StatusOK), Body: http.NoBody}, err
		})).RoundTrip(request)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		require.Equal(t, c.want, seen, c.method)
		require.Equal(t, c.refused != "", limit.refused.Load(), c.method)
	}
}

func TestARecordWrittenMeanwhileIsNotActedOn(t *testing.T) {
	list := &corev1.SecretList{Items: make([]corev1.Secret, 2)}
	require.NoError(t, checkRecords(list, nil, nil))
	list.Items[1].Annotations = map[string]string{helmchart.AnnotationAuthors: bob.Line()}
	require.NoError(t, checkRecords(list, nil, helmchart.Authors{alice, bob}))
	require.Error(t, checkRecords(list, nil, helmchart.Authors{alice}))
	require.Error(t, checkRecords(list, nil, nil))
}

func TestRedact(t *testing.T) {
	j := helmchart.Job{Values: []helmchart.Values{{YAML: "open: public"}, {Secret: "uid", YAML: `{a: [{b: pass}], c: 'pass"word', pin: 1234, port: 80}`}}}
	require.Equal(t, `public "[from a Secret]" [from a Secret] [from a Secret] 80`, redact(`public "pass\"word" cGFzcw== 1234 80`, j))
}
