package upstream

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/client-go/kubernetes"
	schedulingapi "k8s.io/kubernetes/pkg/apis/scheduling/v1"
	rbacrest "k8s.io/kubernetes/pkg/registry/rbac/rest"
	schedulingrest "k8s.io/kubernetes/pkg/registry/scheduling/rest"
)

// hookTimeout is upstream's. An API server whose hook fails exits.
const hookTimeout = 30 * time.Second

// A hook makes objects that every cluster has. It is tried again until it returns nil.
type hook func(genericapiserver.PostStartHookContext, kubernetes.Interface) error

// replaceHooks turns off two of upstream's hooks, which sleep for a second and then make their calls one by one.
// It returns a function that adds ours under the same names, which /readyz shows.
func replaceHooks(c *genericapiserver.Config) func(*genericapiserver.GenericAPIServer) {
	// Upstream makes that namespace in the background, and only the sleep has let clients count on it.
	hooks := map[string]hook{"quorate/default-namespace": ensureDefaultNamespace}
	if !c.DisabledPostStartHooks.Has(rbacrest.PostStartHookName) && c.MergedResourceConfig.AnyResourceForGroupEnabled(rbacv1.GroupName) {
		hooks[rbacrest.PostStartHookName] = ensureRBAC
	}
	if c.MergedResourceConfig.AnyResourceForGroupEnabled(schedulingv1.GroupName) {
		hooks[schedulingrest.PostStartHookName] = ensurePriorityClasses
	}
	for name := range hooks {
		c.DisabledPostStartHooks.Insert(name)
	}
	return func(server *genericapiserver.GenericAPIServer) {
		for name, h := range hooks {
			c.DisabledPostStartHooks.Delete(name) // all servers of the chain share the set
			server.AddPostStartHookOrDie(name, h.run)
		}
	}
}

func (h hook) run(ctx genericapiserver.PostStartHookContext) error {
	client, err := kubernetes.NewForConfig(ctx.LoopbackClientConfig)
	if err != nil {
		return err
	}
	var last error
	err = wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, hookTimeout, true, func(context.Context) (bool, error) {
		last = h(ctx, client)
		return last == nil, nil
	})
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("%w: %w", err, last)
	}
	return nil
}

func ensurePriorityClasses(ctx genericapiserver.PostStartHookContext, client kubernetes.Interface) (err error) {
	for _, class := range schedulingapi.SystemPriorityClasses() {
		err = errors.Join(err, ensure(ctx, client.SchedulingV1().PriorityClasses(), class))
	}
	return err
}

func ensureDefaultNamespace(ctx genericapiserver.PostStartHookContext, client kubernetes.Interface) error {
	return ensure(ctx, client.CoreV1().Namespaces(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceDefault}})
}

// ensure creates an object that is missing. It reads first, as a start must work while etcd takes no writes.
func ensure[T metav1.Object](ctx context.Context, client interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Create(context.Context, T, metav1.CreateOptions) (T, error)
}, object T,
) error {
	_, err := client.Get(ctx, object.GetName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = client.Create(ctx, object, metav1.CreateOptions{})
	}
	return err
}
