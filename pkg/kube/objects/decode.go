package objects

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/install"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/storage/value/encrypt/secretbox"
	"k8s.io/client-go/kubernetes/scheme"

	"quorate.dev/quorate/pkg/pki"
)

// An Object is one of any kind.
type Object = unstructured.Unstructured

const (
	encryptedPrefix = "k8s:enc:"
	// ownPrefix marks what was encrypted with one of the cluster's own keys, under --secrets-encryption. The key's name follows.
	ownPrefix      = encryptedPrefix + "secretbox:v1:"
	protobufPrefix = "k8s\x00"
)

// A Decoder decodes stored values.
type Decoder struct {
	// Keys returns those that encrypt Secrets. It is called only if one is needed.
	Keys func() ([]pki.SecretsKey, error)
}

// KeyOf returns the name of the cluster's key that a stored value is under, and what follows that name.
// The name is empty if the value is plain, or encrypted in another way.
func KeyOf(value []byte) (name string, rest []byte) {
	if rest, own := bytes.CutPrefix(value, []byte(ownPrefix)); own && bytes.HasPrefix(rest, []byte("quorate")) {
		name, rest, _ := bytes.Cut(rest, []byte(":"))
		return string(name), rest
	}
	return "", value
}

// UnderKey is the opposite of KeyOf.
func UnderKey(name string, rest []byte) []byte { return append([]byte(ownPrefix+name+":"), rest...) }

// IsEncrypted reports whether a stored value is encrypted in any way.
func IsEncrypted(value []byte) bool { return bytes.HasPrefix(value, []byte(encryptedPrefix)) }

// Decrypt returns a value as it would be stored without encryption.
func (d Decoder) Decrypt(value []byte) ([]byte, error) {
	name, sealed := KeyOf(value)
	switch {
	case !IsEncrypted(value):
		return value, nil
	case name == "":
		return nil, errors.New("it is encrypted under an encryption-provider-config that is not quorate's; restore a copy of the cluster to read it")
	}
	keys, err := d.Keys()
	if err != nil {
		return nil, fmt.Errorf("it is encrypted: %w", err)
	}
	if i := slices.IndexFunc(keys, func(k pki.SecretsKey) bool { return k.Name == name }); i >= 0 {
		if plain, _, err := secretbox.NewSecretboxTransformer([32]byte(keys[i].Secret)).TransformFromStorage(context.Background(), sealed, nil); err == nil {
			return plain, nil
		}
	}
	return nil, errors.New("it is damaged, or encrypted with another cluster's key")
}

// Decode returns an object in the version in which it was stored, except that a CRD is always v1.
func (d Decoder) Decode(r Ref, value []byte) (*Object, error) {
	value, err := d.Decrypt(value)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", r.Arguments(), err)
	}
	var typed runtime.Object
	o := &Object{}
	switch {
	case r.Resource == CRDs:
		typed, err = DecodeCRD(value)
	case bytes.HasPrefix(value, []byte(protobufPrefix)):
		typed, _, err = scheme.Codecs.UniversalDeserializer().Decode(value, nil, nil)
	default:
		err = o.UnmarshalJSON(value)
	}
	if err == nil && typed != nil {
		o.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	}
	if err != nil { // whose text may quote a Secret
		return nil, fmt.Errorf("cannot read %s: it is damaged, or from a later Kubernetes than this quorate has", r.Arguments())
	}
	return o, nil
}

var crdScheme = sync.OnceValue(func() *runtime.Scheme {
	crds := runtime.NewScheme()
	install.Install(crds)
	return crds
})

// DecodeCRD converts a stored CRD, which Kubernetes still writes as v1beta1.
func DecodeCRD(value []byte) (*apiextensionsv1.CustomResourceDefinition, error) {
	internal, err := runtime.Decode(serializer.NewCodecFactory(crdScheme()).UniversalDecoder(), value)
	if err != nil {
		return nil, err
	}
	crd := &apiextensionsv1.CustomResourceDefinition{}
	err = crdScheme().Convert(internal, crd, nil)
	crd.SetGroupVersionKind(apiextensionsv1.SchemeGroupVersion.WithKind(builtIn[CRDs].Name))
	return crd, err
}

// KindOf returns the kind that a CRD defines.
func KindOf(crd *apiextensionsv1.CustomResourceDefinition) Kind {
	names := crd.Spec.Names
	kind := Kind{Name: names.Kind, Aliases: append([]string{names.Singular}, names.ShortNames...), Namespaced: crd.Spec.Scope == apiextensionsv1.NamespaceScoped}
	kind.Group, kind.Resource = crd.Spec.Group, names.Plural
	return kind
}

// Content returns a copy without what changes by itself: the status, and the API server's own records.
func Content(o *Object) *Object {
	o = o.DeepCopy()
	delete(o.Object, "status")
	for _, field := range []string{"managedFields", "resourceVersion", "generation"} {
		unstructured.RemoveNestedField(o.Object, "metadata", field)
	}
	return o
}
