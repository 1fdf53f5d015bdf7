package roles

import (
	"context"
	"encoding/json"
	"net/http"
	"regexp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"quorate.dev/quorate/pkg/etcd/proxy"
	"quorate.dev/quorate/pkg/kube/controlplane"
)

// pathPrefix, a role's name and a holder's identity come before the usual path in a child's requests.
const pathPrefix = "/quorate-role/"

// marked matches only characters that need no escaping, so the same text begins the path and the request's URI.
var marked = regexp.MustCompile(`^(` + pathPrefix + `(` + controlplane.ControllerManager + `|` + controlplane.Scheduler + `)/([\w.-]{1,300}))/`)

type markedKey struct{}

// Fence returns an API server's handler: api behind its usual filters. A request that names a role's holder is
// served, authorized and audited as one that does not, but etcd makes its writes only while that child has the role.
func Fence(api http.Handler, filters func(http.Handler) http.Handler) http.Handler {
	next := filters(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Anyone else could get past a proxy that refuses some paths, as `kubectl proxy` does.
		if r.Context().Value(markedKey{}) != nil && !isFromController(r.Context()) {
			http.NotFound(w, r)
			return
		}
		api.ServeHTTP(w, r)
	}))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if match := marked.FindStringSubmatch(r.RequestURI); match != nil {
			prefix, role, holder := match[1], match[2], match[3]
			value, _ := json.Marshal(claim{Holder: identity(holder)}) // cannot fail
			r = r.WithContext(proxy.OnlyWhile(context.WithValue(r.Context(), markedKey{}, true), string(claims.At(role)), string(value)))
			r.RequestURI = r.RequestURI[len(prefix):]
			http.StripPrefix(prefix, next).ServeHTTP(w, r)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func isFromController(ctx context.Context) bool {
	caller, known := request.UserFrom(ctx)
	if !known {
		return false
	}
	name := caller.GetName()
	namespace, _, _ := serviceaccount.SplitUsername(name) // empty for any other user
	return name == user.KubeControllerManager || name == user.KubeScheduler || namespace == metav1.NamespaceSystem
}
