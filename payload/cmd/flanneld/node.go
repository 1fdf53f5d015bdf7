package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	watchtools "k8s.io/client-go/tools/watch"
)

// A nodeWatch follows the Node of one name.
type nodeWatch struct{ source cache.ListerWatcher }

func newNodeWatch(kubeconfig, name string) (nodeWatch, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nodeWatch{}, err
	}
	client, err := coreclient.NewForConfig(config)
	if err != nil {
		return nodeWatch{}, err
	}
	named := fields.OneTermEqualSelector("metadata.name", name)
	return nodeWatch{cache.NewListWatchFromClient(client.RESTClient(), "nodes", "", named)}, nil
}

// until waits, through any outage of the API, for the Node to exist and satisfy done.
func (w nodeWatch) until(ctx context.Context, done func(*corev1.Node) bool) (*corev1.Node, error) {
	var node *corev1.Node
	_, err := watchtools.UntilWithSync(ctx, w.source, &corev1.Node{}, nil, func(event watch.Event) (bool, error) {
		node, _ = event.Object.(*corev1.Node)
		return node != nil && event.Type != watch.Deleted && done(node), nil
	})
	return node, err
}
