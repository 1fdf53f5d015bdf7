package serverapi

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCallsToSeveralServers(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		switch req.URL.Path {
		case "/well/count":
			_, _ = w.Write([]byte("7"))
		case "/hung/count":
			<-t.Context().Done()
		default:
			writeError(w, Errorf(http.StatusConflict, "no"))
		}
	}))
	t.Cleanup(server.Close)
	route, client := Route[None, int]{Path: "/count"}, &Client{http: server.Client()}
	well, refusing, hung := server.URL+"/well", server.URL+"/refusing", server.URL+"/hung"

	answers := maps.Collect(route.CallEach(t.Context(), client, []string{well, refusing}, None{}))
	require.Equal(t, Answer[int]{Reply: 7}, answers[well])
	require.True(t, HasStatus(answers[refusing].Err, http.StatusConflict))
	require.Equal(t, map[string]int{well: 7}, maps.Collect(route.CallAll(t.Context(), client, []string{well, refusing}, None{})))

	var first string
	for first = range route.CallAll(t.Context(), client, []string{hung, well}, None{}) {
		break
	}
	require.Equal(t, well, first, "a server that hangs delays no other")
}
