package helmrun

import (
	"context"
	"fmt"
	"slices"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/cli"
	"helm.sh/helm/v4/pkg/storage"
	"helm.sh/helm/v4/pkg/storage/driver"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"quorate.dev/quorate/pkg/addons/helmchart"
	"quorate.dev/quorate/pkg/apis/helm/v1"
)

// connect returns a Helm whose every request, a template's lookup included, stays within the rights.
func connect(j helmchart.Job, limit *rights) (*action.Configuration, error) {
	settings := cli.New()
	settings.SetNamespace(j.Namespace)
	flags := settings.RESTClientGetter().(*genericclioptions.ConfigFlags)
	helms := flags.WrapConfigFn
	flags.WrapConfigFn = func(config *rest.Config) *rest.Config {
		config.Wrap(limit.wrap)
		return helms(config)
	}
	helm := action.NewConfiguration()
	if err := helm.Init(flags, j.Namespace, string(j.Driver)); err != nil {
		return nil, err
	}
	client, err := helm.KubernetesClientSet()
	if err != nil {
		return nil, err
	}
	if j.Driver == v1.InConfigMaps {
		helm.Releases = storage.Init(driver.NewConfigMaps(checkedConfigMaps{client.CoreV1().ConfigMaps(j.Namespace), j.Authors}))
	} else {
		helm.Releases = storage.Init(driver.NewSecrets(checkedSecrets{client.CoreV1().Secrets(j.Namespace), j.Authors}))
	}
	helm.Releases.MaxHistory = maxHistory
	return helm, nil
}

// checkRecords refuses a list in which someone has written a record since the Job's authors were counted.
// Helm finds each record that it acts on by a list.
func checkRecords(list runtime.Object, err error, counted helmchart.Authors) error {
	if err != nil {
		return err
	}
	return meta.EachListItem(list, func(item runtime.Object) error {
		record := item.(metav1.Object)
		authors, err := helmchart.AuthorsOf(record)
		if err != nil || slices.ContainsFunc(authors, func(a helmchart.Author) bool { return !counted.Has(a) }) {
			return fmt.Errorf("someone has changed the record %s meanwhile; it will be tried again", record.GetName())
		}
		return nil
	})
}

type checkedSecrets struct {
	typedcore.SecretInterface
	counted helmchart.Authors
}

func (c checkedSecrets) List(ctx context.Context, options metav1.ListOptions) (*corev1.SecretList, error) {
	list, err := c.SecretInterface.List(ctx, options)
	return list, checkRecords(list, err, c.counted)
}

type checkedConfigMaps struct {
	typedcore.ConfigMapInterface
	counted helmchart.Authors
}

func (c checkedConfigMaps) List(ctx context.Context, options metav1.ListOptions) (*corev1.ConfigMapList, error) {
	list, err := c.ConfigMapInterface.List(ctx, options)
	return list, checkRecords(list, err, c.counted)
}
