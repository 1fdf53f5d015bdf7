package helmchart

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAuthorsOf(t *testing.T) {
	read := func(text string) (Authors, error) {
		return AuthorsOf(&metav1.ObjectMeta{Annotations: map[string]string{AnnotationAuthors: text}})
	}
	const bob = `{"v":1,"username":"bob","groups":["a","b"],"extra":{}}`
	authors, err := read(bob + "\n" + `{"v":1,"username":"bob","groups":["b","a"],"extra":null}` + "\n" +
		`{"v":1,"username":"bob","groups":["a"]}` + "\n" + `{"v":1,"username":"bob","groups":["a"],"extra":{"scopes":["read"]}}`)
	require.NoError(t, err)
	require.Len(t, authors, 3, "other groups or scopes are other rights")
	require.Equal(t, bob, authors[0].Line())

	for _, line := range []string{
		"too many to list", "null", `{"v":2,"username":"bob"}`, `{"v":1,"username":""}`,
		`{"v":1,"username":" system:admin"}`, `{"v":1,"username":"bob","groups":["system:masters\t"]}`,
	} {
		_, err := read(bob + "\n" + line)
		require.ErrorContains(t, err, "names no user", line)
	}
}
