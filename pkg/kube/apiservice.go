package kube

import (
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// APIService names the Service through which Pods reach the Kubernetes API, and also its Endpoints and its EndpointSlice.
var APIService = cache.NewObjectName(metav1.NamespaceDefault, "kubernetes")

// APIEndpoints returns an Informer for that EndpointSlice. The client must have no timeout.
func APIEndpoints(client kubernetes.Interface) Informer[*discoveryv1.EndpointSlice] {
	return Informer[*discoveryv1.EndpointSlice]{Client: client.DiscoveryV1().RESTClient(), Resource: "endpointslices", Only: APIService}
}
