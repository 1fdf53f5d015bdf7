package roles

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/metadata"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"quorate.dev/quorate/pkg/etcd/proxy"
)

func TestNamingAHolderOnlyRestrictsARequest(t *testing.T) {
	const path, mark = "/api/v1/pods/a%2Fb?dryRun=All", pathPrefix + "kube-scheduler/a.example_quorate-1"
	serve := func(caller, uri string) (filtered, served *http.Request) {
		api := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { served = r })
		Fence(api, func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				filtered = r
				next.ServeHTTP(w, r.WithContext(request.WithUser(r.Context(), &user.DefaultInfo{Name: caller})))
			})
		}).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, uri, nil))
		return filtered, served
	}
	want, _ := metadata.FromOutgoingContext(proxy.OnlyWhile(t.Context(), "/quorate/roles/kube-scheduler", `{"holder":"a.example_quorate-1"}`))
	for _, caller := range []string{user.KubeScheduler, user.KubeControllerManager, "system:serviceaccount:kube-system:job-controller"} {
		filtered, served := serve(caller, mark+path)
		require.Equal(t, []string{path, path}, []string{filtered.RequestURI, filtered.URL.RequestURI()})
		got, _ := metadata.FromOutgoingContext(served.Context())
		require.Equal(t, want, got)
	}
	for _, caller := range []string{"jane", "system:serviceaccount:default:app"} {
		_, served := serve(caller, mark+path)
		require.Nil(t, served)
	}
	for _, uri := range []string{path, pathPrefix + "other/a" + path, pathPrefix + "kube-scheduler/a%22" + path} {
		_, served := serve("jane", uri)
		require.Equal(t, uri, served.URL.RequestURI())
		_, conditional := metadata.FromOutgoingContext(served.Context())
		require.False(t, conditional)
	}
}
