package undo

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"
	"k8s.io/apimachinery/pkg/util/sets"

	helm "quorate.dev/quorate/pkg/apis/helm/v1"
	"quorate.dev/quorate/pkg/kube/objects"
)

var networkPolicies = schema.GroupResource{Group: "networking.k8s.io", Resource: "networkpolicies"}

// Options are what an operator has allowed.
type Options struct {
	// Overwrite changes the objects that exist and differ.
	Overwrite bool
	// AllowEmptyVolumes lets a claim whose data is gone start empty.
	AllowEmptyVolumes bool
}

type planner struct {
	Selection
	Options
	live  Live
	taken taken
	steps map[objects.Ref]Step
	// policies holds the selected NetworkPolicies by namespace. Pods that started without them would be open to all.
	policies map[string][]objects.Ref
}

// NewPlan decides what to do with each selected object, and returns the steps in the order in which they are taken.
func NewPlan(s Selection, live Live, o Options) []Step {
	p := &planner{Selection: s, live: live, taken: takenBy(live.objects), Options: o, steps: map[objects.Ref]Step{}}
	p.policies = map[string][]objects.Ref{}
	for _, r := range slices.SortedFunc(maps.Keys(sets.KeySet(s.objects).Union(sets.KeySet(s.unreadable))), objects.Ref.Compare) {
		if r.Resource == networkPolicies {
			p.policies[r.Namespace] = append(p.policies[r.Namespace], r)
		}
	}
	for r, err := range s.unreadable {
		p.add(Step{Ref: r, Action: Refuse, Notes: []string{err.Error()}})
	}
	for r, stored := range s.objects {
		p.add(p.decide(r, stored))
	}
	p.holdBack()
	return slices.SortedFunc(maps.Values(p.steps), func(a, b Step) int { return cmp.Or(a.stage()-b.stage(), a.Compare(b.Ref)) })
}

func (p *planner) add(step Step) { p.steps[step.Ref] = step }

func (p *planner) decide(r objects.Ref, stored *objects.Object) Step {
	if reason := p.leftOut(r); reason != "" {
		return Step{Ref: r, Action: Skip, Notes: []string{reason}}
	}
	live := p.live.objects[r]
	if live == nil {
		return p.create(r, stored)
	}
	if step, lost := p.lostVolume(r, stored, live); lost {
		return step
	}
	step := p.begin(r, stored)
	ownerless := p.live.hasLostOwners(p.Selection, r)
	if p.live.isTerminating(r) || (ownerless && len(step.owners) == 0) {
		step.refuse("it is still being deleted; run this again once it is gone")
	}
	if step.Action == Refuse {
		return step
	}
	var err error
	if step.patch, err = difference(clean(r, live), step.body); err != nil {
		step.refuse(err.Error())
		return step
	}
	switch differs := string(step.patch) != "{}"; {
	case differs && (p.Overwrite || (isBlankDefaultAccount(r, live) && live.GetUID() != stored.GetUID())):
		step.Action = Overwrite
	case isUnfinished(live):
		step.Action, step.Notes = Finish, []string{"an earlier run was interrupted"}
	case ownerless:
		step.Action, step.Notes = Finish, []string{"it has outlived its owner, and gets the new one"}
	case differs:
		step = Step{Ref: r, Action: Skip, Notes: []string{"it exists, and differs; --overwrite replaces it"}, Warning: true}
	default:
		step = Step{Ref: r, Action: Skip, Notes: []string{"it exists, and is the same"}}
	}
	return step
}

// difference returns the merge patch that turns one cleaned object into another.
func difference(from, to *objects.Object) ([]byte, error) {
	before, err := from.MarshalJSON()
	if err != nil {
		return nil, err
	}
	after, err := to.MarshalJSON()
	if err != nil {
		return nil, err
	}
	return jsonmergepatch.CreateThreeWayJSONMergePatch(before, after, before)
}

// begin works out what a step needs whether or not the object exists.
func (p *planner) begin(r objects.Ref, stored *objects.Object) Step {
	step := Step{Ref: r, body: clean(r, stored), managers: stored.GetManagedFields(), version: stored.GroupVersionKind().Version}
	switch served, sameSchema := p.versions(r.Resource); {
	case slices.Contains(served, step.version):
	case len(served) > 0 && sameSchema:
		step.version = served[0]
		step.body.SetAPIVersion(schema.GroupVersion{Group: r.Resource.Group, Version: step.version}.String())
	default:
		step.refuse(fmt.Sprintf("the cluster does not serve %s as %s; convert what `quorate history show` prints", r.Resource, step.version))
	}
	if r.Resource == objects.Services {
		p.taken.keepPorts(&step)
	}
	for _, reference := range stored.GetOwnerReferences() {
		r, known := p.byUID[reference.UID]
		if live := p.live.objects[r]; live != nil && live.GetDeletionTimestamp() == nil {
			reference.UID = live.GetUID()
		} else if reference.UID = ""; !known || p.objects[r] == nil || p.leftOut(r) != "" {
			// With that reference, the garbage collector would delete the object again.
			step.warn(fmt.Sprintf("it is no longer owned by %s %s, which is gone", reference.Kind, reference.Name))
			continue
		}
		step.owners = append(step.owners, owner{r, reference})
	}
	return step
}

// versions returns those in which a resource is or will be served, and whether an object can be given any of them as it is.
func (p *planner) versions(resource schema.GroupResource) (served []string, sameSchema bool) {
	crd := &apiextensionsv1.CustomResourceDefinition{}
	definition := cmp.Or(p.live.objects[crdOf(resource)], p.related[crdOf(resource)])
	if definition == nil || runtime.DefaultUnstructuredConverter.FromUnstructured(definition.Object, crd) != nil {
		return p.live.served[resource], true // if the schema has changed, strict validation says so
	}
	for _, version := range crd.Spec.Versions {
		if version.Served {
			served = append(served, version.Name)
		}
	}
	return served, crd.Spec.Conversion == nil || crd.Spec.Conversion.Strategy != apiextensionsv1.WebhookConverter
}

func (p *planner) create(r objects.Ref, stored *objects.Object) Step {
	for _, needed := range needs(r, stored) {
		live := p.live.objects[needed]
		switch {
		case live != nil && live.GetDeletionTimestamp() != nil:
			return Step{Ref: r, Action: Refuse, Notes: []string{needed.String() + " is still being deleted"}}
		case live == nil && p.objects[needed] == nil && p.related[needed] == nil:
			return Step{Ref: r, Action: Refuse, Notes: []string{fmt.Sprintf("%s is gone; create or recover that first", needed)}}
		}
	}
	step := p.begin(r, stored)
	if step.Action == Refuse {
		return step
	}
	step.Action, step.needs = Create, needs(r, stored)
	for _, crd := range step.needs {
		if _, planned := p.steps[crd]; !planned && p.live.objects[crd] == nil && p.objects[crd] == nil {
			p.add(p.create(crd, p.related[crd]))
		}
	}
	if p.objects[r] != nil {
		step.needs = append(step.needs, p.claimsUnder(r)...)
	}
	if step.stage() == workloadStage {
		step.needs = append(step.needs, p.policies[r.Namespace]...)
	}
	step.body.SetFinalizers(stored.GetFinalizers())
	if _, builtIn := objects.BuiltIn(r.Resource); !builtIn && stored.Object["status"] != nil {
		step.body.Object["status"] = stored.Object["status"] // it is kept only where it is no subresource, and so the user's
	}
	switch r.Resource {
	case objects.Services:
		p.taken.keepAddresses(&step, stored)
	case objects.Claims:
		p.bind(&step, stored)
	case objects.Volumes:
		p.reserve(&step, stored)
	case helm.Charts.GroupResource():
		p.keepRelease(&step, stored)
	case objects.Jobs:
		step.warn("it had not finished, and starts from the beginning")
	case objects.Secrets:
		if isAccountToken(stored) {
			step.warn("it gets a new token")
		}
	}
	return step
}
