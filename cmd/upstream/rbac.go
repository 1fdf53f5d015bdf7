package upstream

import (
	"context"
	"sync"

	"golang.org/x/sync/errgroup"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/client-go/kubernetes"
	"k8s.io/component-helpers/auth/rbac/reconciliation"
	"k8s.io/klog/v2"
	rbacrest "k8s.io/kubernetes/pkg/registry/rbac/rest"
	"k8s.io/kubernetes/plugin/pkg/auth/authorizer/rbac/bootstrappolicy"
)

// ensureRBAC does what upstream's hook does, with upstream's policy and reconciler. It reads by a few lists
// at once and not by 148 calls in a row, each of which would cost two round trips to etcd's leader.
func ensureRBAC(ctx genericapiserver.PostStartHookContext, client kubernetes.Interface) error {
	have, err := listRBAC(ctx, client)
	if err != nil {
		return err
	}
	if have.needsMigration() {
		_, upstreams, _ := rbacrest.RESTStorageProvider{}.PostStartHook() // it returns no error
		return upstreams(ctx)
	}
	var all errgroup.Group
	all.SetLimit(32)
	role := func(want reconciliation.RuleOwner, client reconciliation.RuleOwnerModifier) {
		all.Go(func() error {
			result, err := (&reconciliation.ReconcileRoleOptions{Role: want, Client: listedRoles{client, have}, Confirm: true}).Run()
			if err == nil && result.Protected && result.Operation != reconciliation.ReconcileNone {
				klog.Warningf("Role %s has opted out of updates, and lacks these permissions: %v", want.GetName(), result.MissingRules)
			}
			return err
		})
	}
	binding := func(want reconciliation.RoleBinding, client reconciliation.RoleBindingModifier) {
		all.Go(func() error {
			result, err := (&reconciliation.ReconcileRoleBindingOptions{RoleBinding: want, Client: listedBindings{client, have}, Confirm: true}).Run()
			if err == nil && result.Protected && result.Operation != reconciliation.ReconcileNone {
				klog.Warningf("Binding %s has opted out of updates, and lacks these subjects: %v", want.GetName(), result.MissingSubjects)
			}
			return err
		})
	}
	rbac, namespaces := client.RbacV1(), client.CoreV1().Namespaces()
	for _, want := range append(bootstrappolicy.ClusterRoles(), bootstrappolicy.ControllerRoles()...) {
		role(reconciliation.ClusterRoleRuleOwner{ClusterRole: &want}, reconciliation.ClusterRoleModifier{Client: rbac.ClusterRoles()})
	}
	for _, want := range append(bootstrappolicy.ClusterRoleBindings(), bootstrappolicy.ControllerRoleBindings()...) {
		binding(reconciliation.ClusterRoleBindingAdapter{ClusterRoleBinding: &want}, reconciliation.ClusterRoleBindingClientAdapter{Client: rbac.ClusterRoleBindings()})
	}
	for _, roles := range bootstrappolicy.NamespaceRoles() {
		for _, want := range roles {
			role(reconciliation.RoleRuleOwner{Role: &want}, reconciliation.RoleModifier{Client: rbac, NamespaceClient: namespaces})
		}
	}
	for _, bindings := range bootstrappolicy.NamespaceRoleBindings() {
		for _, want := range bindings {
			binding(reconciliation.RoleBindingAdapter{RoleBinding: &want}, reconciliation.RoleBindingClientAdapter{Client: rbac, NamespaceClient: namespaces})
		}
	}
	return all.Wait()
}

// listedRBAC holds roles and bindings as the reconciler takes them, by "namespace/name".
type listedRBAC struct {
	roles    map[string]reconciliation.RuleOwner
	bindings map[string]reconciliation.RoleBinding
}

func listRBAC(ctx context.Context, client kubernetes.Interface) (listedRBAC, error) {
	have := listedRBAC{map[string]reconciliation.RuleOwner{}, map[string]reconciliation.RoleBinding{}}
	var mu sync.Mutex
	note := func(list runtime.Object, err error) error {
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		return meta.EachListItem(list, have.add)
	}
	// Without a limit, a cache that is not yet filled has the caller wait a second. What is past it is read one by one.
	page, rbac := metav1.ListOptions{Limit: 2000}, client.RbacV1()
	var lists errgroup.Group
	lists.Go(func() error { return note(rbac.ClusterRoles().List(ctx, page)) })
	lists.Go(func() error { return note(rbac.ClusterRoleBindings().List(ctx, page)) })
	for namespace := range bootstrappolicy.NamespaceRoles() {
		lists.Go(func() error { return note(rbac.Roles(namespace).List(ctx, page)) })
		lists.Go(func() error { return note(rbac.RoleBindings(namespace).List(ctx, page)) })
	}
	return have, lists.Wait()
}

func (l listedRBAC) add(object runtime.Object) error {
	switch o := object.(type) {
	case *rbacv1.ClusterRole:
		l.roles["/"+o.Name] = reconciliation.ClusterRoleRuleOwner{ClusterRole: o}
	case *rbacv1.Role:
		l.roles[o.Namespace+"/"+o.Name] = reconciliation.RoleRuleOwner{Role: o}
	case *rbacv1.ClusterRoleBinding:
		l.bindings["/"+o.Name] = reconciliation.ClusterRoleBindingAdapter{ClusterRoleBinding: o}
	case *rbacv1.RoleBinding:
		l.bindings[o.Namespace+"/"+o.Name] = reconciliation.RoleBindingAdapter{RoleBinding: o}
	}
	return nil
}

// needsMigration reports whether upstream would make a missing role or binding from an older one, which only its hook can.
func (l listedRBAC) needsMigration() bool {
	for old, next := range bootstrappolicy.ClusterRolesToAggregate() {
		if role := l.roles["/"+old]; role != nil && role.GetAggregationRule() == nil && l.roles["/"+next] == nil {
			return true
		}
	}
	for old, next := range bootstrappolicy.ClusterRoleBindingsToSplit() {
		if l.bindings["/"+old] != nil && l.bindings["/"+next.Name] == nil {
			return true
		}
	}
	return false
}

// listedRoles and listedBindings read from the lists where they can. A write that rests on a stale object fails, and the hook lists again.
type (
	listedRoles struct {
		reconciliation.RuleOwnerModifier
		listedRBAC
	}
	listedBindings struct {
		reconciliation.RoleBindingModifier
		listedRBAC
	}
)

func (l listedRoles) Get(namespace, name string) (reconciliation.RuleOwner, error) {
	if role, ok := l.roles[namespace+"/"+name]; ok {
		return role, nil
	}
	return l.RuleOwnerModifier.Get(namespace, name)
}

func (l listedBindings) Get(namespace, name string) (reconciliation.RoleBinding, error) {
	if binding, ok := l.bindings[namespace+"/"+name]; ok {
		return binding, nil
	}
	return l.RoleBindingModifier.Get(namespace, name)
}
