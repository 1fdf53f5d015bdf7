package metricsapi

import (
	_ "embed" // for the objects
	"encoding/json"
	"errors"
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	metrics "k8s.io/metrics/pkg/apis/metrics/v1beta1"
)

const (
	// SocketFlag gives the API server in this binary the socket on which its server answers.
	SocketFlag = "metrics-api-socket"
	// Service is the one in kube-system that stands for that socket.
	Service = "quorate-metrics"

	groupVersion = metrics.GroupName + "/v1beta1"
	prefix       = "GET /apis/" + groupVersion
)

// Objects holds the APIService and what goes with it.
//
//go:embed objects.yaml
var Objects string

// Handler serves the API. It checks nobody: the API server has done that, and no one else can reach the socket.
func (a *API) Handler() http.Handler {
	mux := http.NewServeMux()
	handle(mux, prefix, func(*http.Request) (metav1.APIResourceList, error) {
		verbs := metav1.Verbs{"get", "list"}
		return metav1.APIResourceList{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "APIResourceList"}, GroupVersion: groupVersion,
			APIResources: []metav1.APIResource{{Name: "nodes", Kind: "NodeMetrics", Verbs: verbs}, {Name: "pods", Kind: "PodMetrics", Namespaced: true, Verbs: verbs}},
		}, nil
	})
	handle(mux, prefix+"/nodes", a.nodes)
	handle(mux, prefix+"/pods", a.pods)
	handle(mux, prefix+"/namespaces/{namespace}/pods", a.pods)
	handle(mux, prefix+"/nodes/{name}", func(r *http.Request) (metrics.NodeMetrics, error) {
		list, err := a.nodes(r)
		return only(list.Items, err, "nodes", r)
	})
	handle(mux, prefix+"/namespaces/{namespace}/pods/{name}", func(r *http.Request) (metrics.PodMetrics, error) {
		list, err := a.pods(r)
		return only(list.Items, err, "pods", r)
	})
	// Without these, the API server would log an error every minute.
	for path, text := range map[string]string{"/openapi/v2": `{"swagger":"2.0","info":{"title":"","version":""},"paths":{}}`, "/openapi/v3": `{"paths":{}}`} {
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("Etag", `"1"`)
			_, _ = io.WriteString(w, text)
		})
	}
	return mux
}

func handle[T any](mux *http.ServeMux, pattern string, answer func(*http.Request) (T, error)) {
	mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		value, err := answer(r)
		if watch := r.FormValue("watch"); watch == "true" || watch == "1" {
			err = apierrors.NewMethodNotSupported(metrics.Resource("metrics"), "watch")
		}
		if err == nil {
			_ = json.NewEncoder(w).Encode(&value) // fails only if the client has gone
			return
		}
		failure := apierrors.NewServiceUnavailable(err.Error())
		errors.As(err, &failure)
		status := failure.Status()
		status.APIVersion, status.Kind = "v1", "Status"
		w.WriteHeader(int(status.Code))
		_ = json.NewEncoder(w).Encode(status)
	})
}

func only[T any](items []T, err error, resource string, r *http.Request) (item T, _ error) {
	if err != nil {
		return item, err
	} else if len(items) == 0 {
		return item, apierrors.NewNotFound(metrics.Resource(resource), r.PathValue("name"))
	}
	return items[0], nil
}

// selection passes a request's selectors on. The API server answers from its cache, so a server keeps no copy of all Pods.
func selection(r *http.Request) metav1.ListOptions {
	if name := r.PathValue("name"); name != "" {
		return metav1.ListOptions{ResourceVersion: "0", FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()}
	}
	return metav1.ListOptions{ResourceVersion: "0", LabelSelector: r.FormValue("labelSelector"), FieldSelector: r.FormValue("fieldSelector")}
}

func kind(name string) metav1.TypeMeta { return metav1.TypeMeta{APIVersion: groupVersion, Kind: name} }

func (a *API) nodes(r *http.Request) (metrics.NodeMetricsList, error) {
	list, readings := metrics.NodeMetricsList{TypeMeta: kind("NodeMetricsList"), Items: []metrics.NodeMetrics{}}, a.readings.Get()
	nodes, err := a.Kube.CoreV1().Nodes().List(r.Context(), selection(r))
	if err != nil {
		return list, err
	}
	for _, node := range nodes.Items {
		if m, ok := readings[node.Name].ofNode(&node); ok {
			m.TypeMeta = kind("NodeMetrics")
			list.Items = append(list.Items, m)
		}
	}
	return list, nil
}

// pods believes only the kubelet that a Pod is bound to.
func (a *API) pods(r *http.Request) (metrics.PodMetricsList, error) {
	list, readings := metrics.PodMetricsList{TypeMeta: kind("PodMetricsList"), Items: []metrics.PodMetrics{}}, a.readings.Get()
	pods, err := a.Kube.CoreV1().Pods(r.PathValue("namespace")).List(r.Context(), selection(r))
	if err != nil {
		return list, err
	}
	for _, pod := range pods.Items {
		if m, ok := readings[pod.Spec.NodeName].ofPod(&pod); ok {
			m.TypeMeta = kind("PodMetrics")
			list.Items = append(list.Items, m)
		}
	}
	return list, nil
}
