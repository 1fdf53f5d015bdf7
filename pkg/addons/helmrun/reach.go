package helmrun

import (
	"context"
	"strings"

	"helm.sh/helm/v4/pkg/cli"
	"helm.sh/helm/v4/pkg/kube"
	release "helm.sh/helm/v4/pkg/release/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/cli-runtime/pkg/resource"
	"k8s.io/client-go/dynamic"
)

// checkReach fails unless the authors may change, or delete, all that is installed. Helm
// itself would stop halfway through an upgrade, and would uninstall only what it can read and then forget the rest.
func (r runner) checkReach(last, deployed *release.Release, deleting bool) error {
	config, err := cli.New().RESTClientGetter().ToRESTConfig()
	if err != nil {
		return err
	}
	administrator, err := dynamic.NewForConfig(config)
	if err != nil {
		return err
	}
	manifest := last.Manifest
	if deployed != nil && deployed != last {
		manifest += "\n---\n" + deployed.Manifest
	}
	// Helm reports a manifest that it cannot read.
	objects, _ := r.helm.KubeClient.Build(strings.NewReader(manifest), false)
	for _, o := range objects {
		client := resource.NewHelper(o.Client, o.Mapping).DryRun(true)
		_, refusal := client.Get(o.Namespace, o.Name)
		if refusal == nil && deleting {
			_, refusal = client.Delete(o.Namespace, o.Name)
		} else if refusal == nil {
			_, refusal = client.Patch(o.Namespace, o.Name, types.MergePatchType, []byte("{}"), nil)
		}
		if !apierrors.IsForbidden(refusal) {
			continue
		}
		// A revision that failed also lists what it was not allowed to make.
		live, err := administrator.Resource(o.Mapping.Resource).Namespace(o.Namespace).Get(context.Background(), o.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return err
		}
		marks := live.GetAnnotations()
		kept := deleting && marks[kube.ResourcePolicyAnno] == kube.KeepPolicy
		if marks["meta.helm.sh/release-name"] == r.Name && marks["meta.helm.sh/release-namespace"] == r.Namespace && !kept {
			return refusal
		}
	}
	return nil
}
