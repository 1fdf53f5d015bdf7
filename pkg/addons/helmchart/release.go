package helmchart

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"quorate.dev/quorate/pkg/apis/helm/v1"
	"quorate.dev/quorate/pkg/kube"
)

func (c *Controller) install(ctx context.Context, in *inputs) error {
	chart := in.chart
	config, err := get[v1.HelmChartConfig](ctx, c.Kube, v1.Configs, cache.MetaObjectToName(chart))
	if err = cmp.Or(kube.IgnoreNotFound(err), in.addChart(), in.add("helmchartconfig", config)); err != nil {
		return err
	}
	j, err := Plan(chart, config.Spec, in.lookup(ctx))
	if err != nil {
		return err
	}
	if err := errors.Join(c.checkPlace(ctx, chart, j.Place), setFinalizer(ctx, c.Kube, chart, true)); err != nil {
		return err
	}
	version := chart.Status.Chart.Version
	if chart.Status.Digest != j.Digest {
		if version, err = c.deploy(ctx, in, j); err != nil {
			return err
		}
	} else if records, err := c.records(ctx, j.Name, j.Place, ",status!=superseded"); len(records) == 0 {
		// Installing it unasked would undo someone's `helm uninstall`, or get in the way of recovering its namespace.
		return cmp.Or(err, errors.New("the release is gone; to install it again, change the HelmChart's values, or delete it and make it again"))
	} else if version == "" {
		version = c.describe(ctx, chart, j)
	}
	status := deployedStatus(chart.Status, j, version, len(in.authors) > len(in.own))
	if err := c.patchStatus(ctx, chart, status); err != nil || !metav1.HasAnnotation(chart.ObjectMeta, AnnotationRecovered) {
		return err
	}
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"annotations":{%q:null}}}`, chart.UID, AnnotationRecovered)
	_, err = c.Kube.Dynamic.Resource(v1.Charts).Namespace(chart.Namespace).Patch(ctx, chart.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

// describe returns the version of a release that v0.1 installed, which put none into the status. It
// asks once, and returns "" if that fails or the records have authors. The next upgrade then fills it in.
func (c *Controller) describe(ctx context.Context, chart *v1.HelmChart, j Job) string {
	if _, asked := c.described.LoadOrStore(chart.UID, true); asked {
		return ""
	}
	j.Describe = true
	result, err := runChild(ctx, j, c.Kubeconfig, c.Scratch)
	if err != nil && ctx.Err() == nil {
		logrus.Warnf("Cannot read which version HelmChart %s has installed; give it a version", cache.MetaObjectToName(chart))
	}
	return result.Version
}

// deploy installs or upgrades a release, and returns its chart's version.
func (c *Controller) deploy(ctx context.Context, in *inputs, j Job) (version string, err error) {
	// Nothing is told of a namespace's records to those who cannot read them.
	if err := in.mayAll(ctx, listRecords(j.Place)); err != nil {
		return "", err
	}
	records, err := c.records(ctx, j.Name, j.Place, "")
	if err != nil {
		return "", err
	}
	if err := in.addRecords(ctx, j.Place, records); err != nil {
		return "", err
	}
	if j.Source.Static != "" && !j.AsIs {
		if err := c.Static.Agree(ctx, j.Source.Static, j.Source.Archive); err != nil {
			return "", err
		}
	}
	chart := in.chart
	if err := c.patchStatus(ctx, chart, installingStatus(chart.Status, j)); err != nil {
		return "", err
	}
	result, err := c.runHelm(ctx, in, j)
	if err == nil {
		c.event(chart, corev1.EventTypeNormal, "Deployed", result.Done)
	}
	return result.Version, err
}

func (c *Controller) runHelm(ctx context.Context, in *inputs, j Job) (Result, error) {
	if err := checkPolicy(ctx, c.Kube, in.chart); err != nil {
		return Result{}, err
	}
	j.Authors = in.authors
	result, err := runChild(ctx, j, c.Kubeconfig, c.Scratch)
	if err == nil {
		logrus.Infof("HelmChart %s: %s", cache.MetaObjectToName(in.chart), result.Done)
	}
	return result, err
}

// checkPlace refuses to install a second release while the first is still there.
func (c *Controller) checkPlace(ctx context.Context, chart *v1.HelmChart, wanted v1.Place) error {
	old := chart.Status.Release
	if old == nil || *old == wanted {
		return nil
	}
	records, err := c.records(ctx, chart.Name, *old, "")
	if len(records) > 0 {
		err = fmt.Errorf("the release is in namespace %s, with driver %s, and cannot move; undo the change, or delete the HelmChart and make it again", old.Namespace, old.Driver)
	}
	return err
}

// records returns the revisions that Helm has stored of a release. more is appended to the label selector.
func (c *Controller) records(ctx context.Context, name string, place v1.Place, more string) (records []metav1.Object, err error) {
	list, err := c.Kube.Dynamic.Resource(corev1.SchemeGroupVersion.WithResource(string(place.Driver)+"s")).Namespace(place.Namespace).
		List(ctx, metav1.ListOptions{LabelSelector: "owner=helm,name=" + name + more})
	if err != nil {
		return nil, kube.IgnoreNotFound(err)
	}
	for _, record := range list.Items {
		delete(record.Object, "data") // which is large, and would be held while Helm runs
		records = append(records, &record)
	}
	return records, nil
}

func (c *Controller) uninstall(ctx context.Context, in *inputs) error {
	chart := in.chart
	err := c.removeRelease(ctx, in)
	// A namespace's RoleBindings go with it, so nobody could grant the right, and its deletion would never end.
	if _, forbidden := errors.AsType[forbiddenError](err); forbidden && c.isTerminating(ctx, chart.Namespace) {
		logrus.Warnf("HelmChart %s goes with its namespace, and its authors may not uninstall its release; `helm -n %s list` shows whether that is left",
			cache.MetaObjectToName(chart), chart.Status.Release.Namespace)
	} else if err != nil {
		return fmt.Errorf("%w; to delete the HelmChart and keep the release, annotate it with %s=true", in.explain(err), AnnotationUnmanaged)
	}
	return setFinalizer(ctx, c.Kube, chart, false)
}

// removeRelease leaves out the values, as Helm goes by the records alone.
func (c *Controller) removeRelease(ctx context.Context, in *inputs) error {
	j, due := uninstallJob(in.chart)
	if !due {
		return nil
	}
	records, err := c.records(ctx, j.Name, j.Place, "")
	if !j.ownsAny(records) {
		return err
	}
	if err := cmp.Or(in.addChart(), in.addRecords(ctx, j.Place, records)); err != nil {
		return err
	}
	_, err = c.runHelm(ctx, in, j)
	return err
}

func (c *Controller) isTerminating(ctx context.Context, name string) bool {
	namespace, err := c.Kube.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	return err == nil && namespace.DeletionTimestamp != nil
}
