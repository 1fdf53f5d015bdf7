// Package builtin holds the admission policies and the role that every cluster gets.
package builtin

import (
	_ "embed" // for the objects

	"quorate.dev/quorate/pkg/addons/applier"
	"quorate.dev/quorate/pkg/apis/names"
)

var (
	//go:embed node-policy.yaml
	nodePolicy string
	//go:embed flannel-rbac.yaml
	flannelRBAC string

	// SizePolicy is the admission policy that warns of an even size.
	//
	//go:embed size-policy.yaml
	SizePolicy string
)

// NodePolicy returns the admission policy that keeps kubelets away from the
// annotations and the finalizer, which NodeRestriction does not guard.
func NodePolicy() string {
	return applier.Render(nodePolicy, struct{ Prefix, Finalizer string }{names.AnnotationPrefix, names.Finalizer})
}

// FlannelAccess returns the role with which flannel reads all Nodes.
func FlannelAccess() string { return applier.Render(flannelRBAC, names.GroupFlannel) }
