// Package objects reads Kubernetes objects as the API server stores them in etcd, with no API server to ask.
package objects

import (
	"cmp"
	"path"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Root begins the key of every object.
const Root = "/registry/"

// A Ref names an object.
type Ref struct {
	Resource        schema.GroupResource
	Namespace, Name string
}

// String leaves out the namespace, and so is what kubectl takes as an argument.
func (r Ref) String() string {
	if kind, ok := builtIn[r.Resource]; ok {
		return strings.ToLower(kind.Name) + "/" + r.Name
	}
	return r.Resource.String() + "/" + r.Name
}

// Arguments names the object on a command line.
func (r Ref) Arguments() string {
	if r.Namespace == "" {
		return r.String()
	}
	return r.String() + " -n " + r.Namespace
}

// Compare orders by namespace, resource and name.
func (r Ref) Compare(other Ref) int {
	return cmp.Or(cmp.Compare(r.Namespace, other.Namespace), cmp.Compare(r.Resource.Resource, other.Resource.Resource),
		cmp.Compare(r.Resource.Group, other.Resource.Group), cmp.Compare(r.Name, other.Name))
}

// Key returns where etcd holds the object.
func (r Ref) Key() string { return Prefix(r.Resource) + path.Join(r.Namespace, r.Name) }

// oldFolders are those that Kubernetes does not name after their resource.
var oldFolders = map[string]string{
	"replicationcontrollers": "controllers", "endpoints": "services/endpoints", "services": "services/specs", "nodes": "minions", "ingresses": "ingress",
}

// Prefix begins the key of each object of a resource.
func Prefix(resource schema.GroupResource) string {
	if _, ok := builtIn[resource]; !ok || resource == CRDs || resource == APIServices {
		return Root + resource.Group + "/" + resource.Resource + "/"
	}
	return Root + cmp.Or(oldFolders[resource.Resource], resource.Resource) + "/"
}

var byPrefix = func() map[string]schema.GroupResource {
	resources := map[string]schema.GroupResource{}
	for resource := range builtIn {
		resources[Prefix(resource)] = resource
	}
	return resources
}()

// ParseKey returns the object that a key holds. It reports false for any other key.
func ParseKey(key string) (r Ref, ok bool) {
	rest, ok := strings.CutPrefix(key, Root)
	first, rest, _ := strings.Cut(rest, "/")
	if !ok {
		return r, false
	}
	if r.Resource, ok = byPrefix[Root+first+"/"]; !ok {
		r.Resource.Group = first
		r.Resource.Resource, rest, _ = strings.Cut(rest, "/")
		if known, ok := byPrefix[Prefix(r.Resource)]; ok {
			r.Resource = known
		} else if !strings.Contains(first, ".") { // every CRD's group has a dot
			return Ref{}, false
		}
	}
	if r.Namespace, r.Name, ok = strings.Cut(rest, "/"); !ok {
		r.Namespace, r.Name = "", rest
	}
	return r, r.Name != ""
}
