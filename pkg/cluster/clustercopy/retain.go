package clustercopy

import (
	"bytes"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/scheme"

	"quorate.dev/quorate/pkg/kube"
)

const policyRetain = string(corev1.PersistentVolumeReclaimRetain)

// A disposable is a kind of object that takes storage with it when it is deleted, unless a field of its spec says Retain.
type disposable struct {
	schema.GroupVersionResource
	field string
}

var disposables = []disposable{
	{corev1.SchemeGroupVersion.WithResource("persistentvolumes"), "persistentVolumeReclaimPolicy"},
	{schema.GroupVersionResource{Group: "snapshot.storage.k8s.io", Version: "v1", Resource: "volumesnapshotcontents"}, "deletionPolicy"},
	{schema.GroupVersionResource{Group: "groupsnapshot.storage.k8s.io", Version: "v1", Resource: "volumegroupsnapshotcontents"}, "deletionPolicy"},
}

// disposableAt returns the kind and the name of the object at an etcd key.
func disposableAt(key string) (kind disposable, name string, found bool) {
	for _, kind := range disposables {
		if name, found := strings.CutPrefix(key, path.Join("/registry", kind.Group, kind.Resource)+"/"); found {
			return kind, name, true
		}
	}
	return kind, "", false
}

// retain returns a stored object with the policy Retain, in the encoding that it had. It returns nil if that is its policy already.
func (d disposable) retain(value []byte) ([]byte, error) {
	if bytes.HasPrefix(value, []byte("{")) {
		var o unstructured.Unstructured
		if err := o.UnmarshalJSON(value); err != nil {
			return nil, err
		}
		if policy, _, _ := unstructured.NestedString(o.Object, "spec", d.field); policy == policyRetain {
			return nil, nil
		}
		if err := unstructured.SetNestedField(o.Object, policyRetain, "spec", d.field); err != nil {
			return nil, err
		}
		return o.MarshalJSON()
	}
	var volume corev1.PersistentVolume
	codec := protobuf.NewSerializer(scheme.Scheme, scheme.Scheme)
	if err := runtime.DecodeInto(codec, value, &volume); err != nil || volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain {
		return nil, err
	}
	volume.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	volume.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("PersistentVolume"))
	return runtime.Encode(codec, &volume)
}

// retainThrough is retain through the API.
func retainThrough(ctx context.Context, client dynamic.Interface, all []Object) error {
	for _, kind := range disposables {
		patch := fmt.Appendf(nil, `{"spec": {%q: %q}}`, kind.field, policyRetain)
		for _, o := range slices.DeleteFunc(slices.Clone(all), func(o Object) bool { return o.Resource != kind.Resource }) {
			_, err := client.Resource(kind.GroupVersionResource).Patch(ctx, o.Name, types.MergePatchType, patch, metav1.PatchOptions{})
			if kube.IgnoreNotFound(err) != nil {
				return fmt.Errorf("cannot set %s/%s to %s: %w", o.Resource, o.Name, policyRetain, err)
			}
		}
	}
	return nil
}
