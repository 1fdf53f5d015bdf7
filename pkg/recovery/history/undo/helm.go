package undo

import (
	"slices"

	"quorate.dev/quorate/pkg/addons/helmchart"
	helm "quorate.dev/quorate/pkg/apis/helm/v1"
	"quorate.dev/quorate/pkg/kube/objects"
)

// keepRelease keeps a HelmChart that comes back from upgrading its release. It waits for its
// HelmChartConfig and its release's records, as it would install afresh without them.
func (p *planner) keepRelease(chart *Step, stored *objects.Object) {
	helmchart.MarkRecovered(chart.body, stored)
	var inputs []objects.Ref
	for r, o := range p.objects {
		isConfig := r.Resource == helm.Configs.GroupResource() && r.Namespace == chart.Namespace && r.Name == chart.Name
		if labels := o.GetLabels(); isConfig || labels["owner"] == "helm" && labels["name"] == chart.Name {
			inputs = append(inputs, r)
		}
	}
	slices.SortFunc(inputs, objects.Ref.Compare)
	chart.needs = append(chart.needs, inputs...)
}
