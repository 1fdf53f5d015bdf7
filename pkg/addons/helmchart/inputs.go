package helmchart

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"quorate.dev/quorate/pkg/apis/helm/v1"
	"quorate.dev/quorate/pkg/kube"
)

// policyTimeout covers a new API server, which takes up to 5 s to apply a mutating policy to a resource.
const policyTimeout = 15 * time.Second

// A forbiddenError says that a Job needs a right which one of its authors lacks.
type forbiddenError struct{ error }

// inputs reads what goes into one Job, on behalf of those who have written it.
type inputs struct {
	*Controller
	chart *v1.HelmChart
	// own are the HelmChart's authors, and authors those of all that has been read.
	own, authors Authors
	// written holds kubectl's names for the objects that have authors, by namespace.
	written map[string][]string
	// read is what has been read for them.
	read []authorizationv1.ResourceAttributes
}

// add takes in an object's authors, apart from the trusted ones.
func (in *inputs) add(kind string, object metav1.Object, trusted ...string) error {
	authors, err := AuthorsOf(object)
	authors = slices.DeleteFunc(authors, func(a Author) bool { return slices.Contains(trusted, a.Username) })
	name := kind + "/" + object.GetName()
	if (err != nil || len(authors) > 0) && !slices.Contains(in.written[object.GetNamespace()], name) {
		in.written[object.GetNamespace()] = append(in.written[object.GetNamespace()], name)
	}
	if err != nil {
		return forbiddenError{fmt.Errorf("%s: %w", name, err)}
	}
	in.authors = in.authors.With(authors...)
	return nil
}

func (in *inputs) addChart() error {
	err := in.add("helmchart", in.chart)
	in.own = in.authors
	return err
}

// addRecords counts every revision, as Helm may act on any. All authors must be able to read them, and all that has been read before.
func (in *inputs) addRecords(ctx context.Context, place v1.Place, records []metav1.Object) (err error) {
	for _, record := range records {
		err = errors.Join(err, in.add(string(place.Driver), record))
	}
	for _, what := range append(in.read, listRecords(place)) {
		if err == nil {
			err = in.mayAll(ctx, what)
		}
	}
	return err
}

func listRecords(place v1.Place) authorizationv1.ResourceAttributes {
	return authorizationv1.ResourceAttributes{Verb: "list", Version: "v1", Resource: string(place.Driver) + "s", Namespace: place.Namespace}
}

func (in *inputs) lookup(ctx context.Context) Lookup {
	core, namespace := in.Kube.CoreV1(), in.chart.Namespace
	return Lookup{
		Secret: func(name string) (*corev1.Secret, error) {
			return readInput(ctx, in, "secret", name, core.Secrets(namespace).Get)
		},
		// Credentials have no say in what is installed, so their writers limit nothing.
		Credentials: func(name string) (*corev1.Secret, error) {
			if err := in.mayAll(ctx, in.getOf("secret", name)); err != nil {
				return nil, err
			}
			return core.Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
		},
		ConfigMap: func(name string) (*corev1.ConfigMap, error) {
			return readInput(ctx, in, "configmap", name, core.ConfigMaps(namespace).Get)
		},
		Static: func(file string) ([]byte, error) {
			url := &authorizationv1.NonResourceAttributes{Verb: "get", Path: path.Join("/static", file)}
			if err := in.may(ctx, in.own, "get the nonResourceURL "+url.Path, authorizationv1.SubjectAccessReviewSpec{NonResourceAttributes: url}); err != nil {
				return nil, err
			}
			return in.Static.Read(ctx, file)
		},
	}
}

func (in *inputs) getOf(kind, name string) authorizationv1.ResourceAttributes {
	return authorizationv1.ResourceAttributes{Verb: "get", Version: "v1", Resource: kind + "s", Namespace: in.chart.Namespace, Name: name}
}

func readInput[T metav1.Object](ctx context.Context, in *inputs, kind, name string, get func(context.Context, string, metav1.GetOptions) (T, error)) (object T, err error) {
	what := in.getOf(kind, name)
	if err := in.mayAll(ctx, what); err != nil {
		return object, err
	}
	if object, err = get(ctx, name, metav1.GetOptions{}); err != nil {
		return object, err
	}
	in.read = append(in.read, what)
	trusted := strings.Split(in.chart.Annotations[AnnotationTrusted], ",")
	for i := range trusted {
		trusted[i] = strings.TrimSpace(trusted[i])
	}
	return object, in.add(kind, object, trusted...)
}

func (in *inputs) mayAll(ctx context.Context, what authorizationv1.ResourceAttributes) error {
	action := fmt.Sprintf("%s %s in namespace %s", what.Verb, path.Join(what.Resource, what.Name), what.Namespace)
	return in.may(ctx, in.authors, action, authorizationv1.SubjectAccessReviewSpec{ResourceAttributes: &what})
}

func (in *inputs) may(ctx context.Context, authors Authors, action string, spec authorizationv1.SubjectAccessReviewSpec) error {
	for _, a := range authors {
		spec.User, spec.Groups, spec.Extra = a.Username, a.Groups, map[string]authorizationv1.ExtraValue{}
		for key, values := range a.Extra {
			spec.Extra[key] = values
		}
		review, err := in.Kube.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: spec}, metav1.CreateOptions{})
		if err != nil {
			return err
		} else if !review.Status.Allowed {
			return forbiddenError{fmt.Errorf("user %q may not %s", a.Username, action)}
		}
	}
	return nil
}

// explain adds to a refusal whose rights count, and how to change that.
func (in *inputs) explain(err error) error {
	if _, forbidden := errors.AsType[forbiddenError](err); !forbidden {
		return err
	}
	var commands []string
	for _, namespace := range slices.Sorted(maps.Keys(in.written)) {
		commands = append(commands, fmt.Sprintf("`kubectl -n %s annotate %s %s-`", namespace, strings.Join(in.written[namespace], " "), AnnotationAuthors))
	}
	return forbiddenError{fmt.Errorf("%.900s; Helm has only the rights that all authors %q share; grant the right, or check what they wrote and make it yours with %s",
		err.Error(), in.authors.usernames(), strings.Join(commands, " and "))}
}

// checkPolicy fails unless the API server records authors. The policy takes this annotation back, even from an administrator.
func checkPolicy(ctx context.Context, clients *kube.Clients, chart *v1.HelmChart) error {
	const mark = "check"
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, AnnotationAuthors, mark)
	var last error
	if wait.PollUntilContextTimeout(ctx, 250*time.Millisecond, policyTimeout, true, func(context.Context) (bool, error) {
		tried, err := clients.Dynamic.Resource(v1.Charts).Namespace(chart.Namespace).
			Patch(ctx, chart.Name, types.MergePatchType, patch, metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
		if last = err; err == nil && tried.GetAnnotations()[AnnotationAuthors] == mark {
			last = errors.New("the API server does not record who writes HelmCharts, so Helm is not run; " +
				"check what has been written meanwhile, then take MutatingAdmissionPolicy out of its disable-admission-plugins")
		}
		return last == nil, nil
	}) != nil {
		return errors.Join(last, ctx.Err())
	}
	return nil
}
