package upstream

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/emicklei/go-restful/v3"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/mux"
	"k8s.io/apiserver/pkg/server/routes"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/common/restfuladapter"
	"k8s.io/kube-openapi/pkg/handler3"

	"quorate.dev/quorate/pkg/base/version"
)

const openAPIv2, openAPIv3 = "/openapi/v2", "/openapi/v3"

// buildLessOpenAPI leaves the documents of Kubernetes's own types to serveOpenAPIOnDemand.
func buildLessOpenAPI(c *genericapiserver.Config) {
	c.SkipOpenAPIInstallation = true
	// The first build with a config would put this there itself, as a closure that keeps all 6 MB of its definitions.
	name := func(r common.Route) (string, []string, error) {
		return c.OpenAPIConfig.GetOperationIDAndTags(r.(*restfuladapter.RouteAdapter).Route)
	}
	c.OpenAPIConfig.GetOperationIDAndTagsFromRoute, c.OpenAPIV3Config.GetOperationIDAndTagsFromRoute = name, name
}

// serveOpenAPIOnDemand has each OpenAPI document of Kubernetes's own types built at its first request. Upstream builds
// them all before it serves, and keeps them. The aggregator merges them with those of CRDs and other API servers as usual.
func serveOpenAPIOnDemand(server *genericapiserver.GenericAPIServer, c *genericapiserver.Config) error {
	services, paths := server.Handler.GoRestfulContainer, server.Handler.NonGoRestfulMux
	paths.Handle(openAPIv2, onDemand(func(m *mux.PathRecorderMux) { routes.OpenAPI{Config: c.OpenAPIConfig}.InstallV2(services, m) }))

	// Each build then makes its own definitions, and only those that its document uses are kept.
	v3, sources := *c.OpenAPIV3Config, commonSources(c)
	v3.Definitions = nil
	index := handler3.OpenAPIV3Discovery{Paths: map[string]handler3.OpenAPIV3DiscoveryGroupVersion{}}
	for _, service := range services.RegisteredWebServices() {
		path, hash := openAPIv3+service.RootPath(), hashOfSources(sources, service)
		index.Paths[service.RootPath()[1:]] = handler3.OpenAPIV3DiscoveryGroupVersion{ServerRelativeURL: path + "?hash=" + hash}
		paths.UnlistedHandle(path, withHash(hash, onDemand(func(m *mux.PathRecorderMux) {
			routes.OpenAPI{V3Config: &v3}.InstallV3(restful.NewContainer().Add(service), m)
		})))
	}
	listing, err := json.Marshal(index)
	paths.HandleFunc(openAPIv3, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(listing))
	})
	return err
}

func onDemand(install func(*mux.PathRecorderMux)) http.Handler {
	built := sync.OnceValue(func() http.Handler {
		m := mux.NewPathRecorderMux("openapi")
		install(m)
		return m
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { built().ServeHTTP(w, r) })
}

// commonSources lists what all documents are built from.
func commonSources(c *genericapiserver.Config) []string {
	sources := []string{version.Kubernetes(), version.Quorate, c.EffectiveVersion.String()}
	for name := range c.FeatureGate.DeepCopy().GetAll() {
		sources = append(sources, fmt.Sprint(name, c.FeatureGate.Enabled(name)))
	}
	return slices.AppendSeq(sources, maps.Keys(c.OpenAPIV3Config.SecuritySchemes))
}

// hashOfSources takes the place of upstream's hash of a document, by which clients cache it.
func hashOfSources(sources []string, service *restful.WebService) string {
	sources = slices.Clone(sources)
	for _, route := range service.Routes() {
		sources = append(sources, fmt.Sprint(route.Method, route.Path, route.Consumes, route.Produces, len(route.ParameterDocs)))
	}
	slices.Sort(sources)
	return fmt.Sprintf("%X", sha256.Sum256([]byte(strings.Join(sources, "\n"))))
}

// withHash treats a request's hash as upstream does: the right one may be cached for good, and any other leads to the right one.
func withHash(hash string, document http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Query().Get("hash") {
		case "":
		case hash:
			w.Header().Set("Cache-Control", "public, immutable")
			w.Header().Set("Expires", time.Now().AddDate(1, 0, 0).UTC().Format(http.TimeFormat))
			r = r.Clone(r.Context())
			r.URL.RawQuery = ""
		default:
			http.Redirect(w, r, r.URL.Path+"?hash="+hash, http.StatusMovedPermanently)
			return
		}
		document.ServeHTTP(w, r)
	})
}
