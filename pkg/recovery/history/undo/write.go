package undo

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"quorate.dev/quorate/pkg/kube/objects"
)

const (
	// unfinishedManager is the field manager of an object's first write. The second gives the object its old managers
	// back, so that Helm and kubectl own their fields again. In between, this name marks the object for a later run.
	unfinishedManager = "quorate-recover"
	// ownersManager makes that second write.
	ownersManager = "quorate-recover-owners"
)

func (a *applier) write(ctx context.Context, p *progress) (err error) {
	for _, needed := range p.needs {
		if err := a.await(needed); err != nil {
			return err
		}
	}
	client := a.resource(p.Ref, p.version)
	strictly := metav1.PatchOptions{FieldManager: unfinishedManager, FieldValidation: metav1.FieldValidationStrict}
	var o *objects.Object
	switch p.Action {
	case Create:
		o, err = a.create(ctx, p)
	case Overwrite:
		o, err = client.Patch(ctx, p.Name, types.MergePatchType, p.patch, strictly)
	case Rebind:
		o, err = client.Patch(ctx, p.Name, types.JSONPatchType, p.patch, metav1.PatchOptions{FieldManager: ownersManager})
		p.done = err == nil
	default:
		o, err = client.Get(ctx, p.Name, metav1.GetOptions{})
	}
	if p.Resource == objects.Volumes {
		err = checkFolder(p, o, err)
	}
	if err == nil && p.Resource == objects.CRDs {
		err = a.awaitServed(ctx, *p)
	}
	if err == nil {
		p.uid = o.GetUID()
	}
	return err
}

func (a *applier) create(ctx context.Context, p *progress) (*objects.Object, error) {
	client, body := a.resource(p.Ref, p.version), p.body.DeepCopy()
	owners, _ := a.owners(*p) // the rest follow
	body.SetOwnerReferences(owners)
	created, err := client.Create(ctx, body, metav1.CreateOptions{FieldManager: unfinishedManager, FieldValidation: metav1.FieldValidationStrict})
	// A Service is refused for its own address before it is found to exist.
	if !apierrors.IsAlreadyExists(err) && !apierrors.IsInvalid(err) {
		return created, err
	}
	live, getErr := client.Get(ctx, p.Name, metav1.GetOptions{})
	switch {
	case getErr != nil:
		return nil, err
	case isUnfinished(live): // the answer to an earlier try was lost
		return live, nil
	case isBlankDefaultAccount(p.Ref, live):
		body.SetResourceVersion(live.GetResourceVersion())
		return client.Update(ctx, body, metav1.UpdateOptions{FieldManager: unfinishedManager})
	}
	p.Action, p.Notes, p.Warning, p.done = Skip, []string{"something else has just created it; --overwrite replaces it"}, true, true
	return live, nil
}

func (a *applier) awaitServed(ctx context.Context, p progress) error {
	err := wait.PollUntilContextTimeout(ctx, pollInterval/5, a.Patience, true, func(ctx context.Context) (bool, error) {
		crd := &apiextensionsv1.CustomResourceDefinition{}
		o, err := a.resource(p.Ref, p.version).Get(ctx, p.Name, metav1.GetOptions{})
		if err == nil {
			err = runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, crd)
		}
		return apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established), err
	})
	if wait.Interrupted(err) {
		return fmt.Errorf("it is not served, and so %w; `kubectl describe %s` says why", errRefused, p.Ref)
	}
	return err
}

func (a *applier) finish(ctx context.Context, p progress) (err error) {
	var patch struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
	}
	if patch.Metadata.OwnerReferences, err = a.owners(p); err != nil {
		return err
	}
	if patch.Metadata.UID, patch.Metadata.ManagedFields = p.uid, p.managers; len(p.managers) == 0 {
		patch.Metadata.ManagedFields = make([]metav1.ManagedFieldsEntry, 1) // which is how to ask for none
	}
	data, err := json.Marshal(patch)
	if err == nil {
		_, err = a.resource(p.Ref, p.version).Patch(ctx, p.Name, types.MergePatchType, data, metav1.PatchOptions{FieldManager: ownersManager})
	}
	return err
}

func isUnfinished(o *objects.Object) bool {
	return slices.ContainsFunc(o.GetManagedFields(), func(m metav1.ManagedFieldsEntry) bool { return m.Manager == unfinishedManager })
}
