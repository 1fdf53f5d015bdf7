package rotation

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/pki"
)

// publish puts the server CAs into the ConfigMaps from which Pods get them, so that each kubelet hands them out at its
// next restart. The controller manager would do the same, but may not get its lease back between two restarts.
func (r *Rotation) publish(ctx context.Context, a pki.Authorities) error {
	const name, key = "kube-root-ca.crt", "ca.crt"
	all := pager.New(func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
		return r.Kube.CoreV1().ConfigMaps("").List(ctx, o)
	})
	err := all.EachListItem(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()}, func(object runtime.Object) error {
		configMap, want := object.(*corev1.ConfigMap), string(a.ServerChains())
		if configMap.Data[key] == want {
			return nil
		}
		configMap.Data = map[string]string{key: want}
		_, err := r.Kube.CoreV1().ConfigMaps(configMap.Namespace).Update(ctx, configMap, metav1.UpdateOptions{})
		return kube.IgnoreNotFound(err)
	})
	if err != nil {
		return fmt.Errorf("cannot update the ConfigMaps %s: %w", name, err)
	}
	return nil
}

// prune takes the CAs that were dropped out of the ConfigMap by which aggregated API servers, the controller
// manager and the scheduler know their clients. API servers only ever add to it, and put back what they need.
func (r *Rotation) prune(ctx context.Context, a pki.Authorities) error {
	if len(a.Ring.CAHashes) == 0 || r.pruned == a.Ring.Serial {
		return nil
	}
	const name = "extension-apiserver-authentication"
	client := r.Kube.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	object, err := client.Get(ctx, name, metav1.GetOptions{})
	if err == nil && object.Data != nil {
		object.Data["client-ca-file"] = string(a.Trusted(datadir.ClientCA))
		object.Data["requestheader-client-ca-file"] = string(a.Trusted(datadir.RequestHeaderCA))
		_, err = client.Update(ctx, object, metav1.UpdateOptions{})
	}
	if kube.IgnoreNotFound(err) != nil {
		return fmt.Errorf("cannot take the old CAs out of ConfigMap kube-system/%s: %w", name, err)
	}
	r.pruned = a.Ring.Serial
	return nil
}
