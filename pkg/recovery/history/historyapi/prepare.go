package historyapi

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"quorate.dev/quorate/pkg/kube/objects"
	"quorate.dev/quorate/pkg/pki"
)

// findings are what the API server has to be told about a database.
type findings struct {
	serviceRanges []string
	// secretsKeys is nil if no Secret is encrypted.
	secretsKeys []pki.SecretsKey
	notes       []string
}

type preparation struct {
	findings
	kv      clientv3.KV
	decoder objects.Decoder
}

// prepare takes out of a database what only the live cluster could serve.
func prepare(ctx context.Context, kv clientv3.KV, decoder objects.Decoder) (findings, error) {
	p := &preparation{kv: kv, decoder: decoder}
	for _, step := range []func(context.Context) error{p.readServiceRanges, p.dropAggregatedAPIs, p.dropConversions, p.dropUnreadableSecrets} {
		if err := step(ctx); err != nil {
			return findings{}, fmt.Errorf("prepare the restored data: %w", err)
		}
	}
	return p.findings, nil
}

// each visits the objects of a resource, a few at a time.
func (p *preparation) each(ctx context.Context, resource schema.GroupResource, visit func(objects.Ref, *mvccpb.KeyValue) error) error {
	for from := objects.Prefix(resource); ; {
		page, err := p.kv.Get(ctx, from, clientv3.WithRange(clientv3.GetPrefixRangeEnd(objects.Prefix(resource))), clientv3.WithLimit(64))
		if err != nil {
			return err
		}
		for _, kv := range page.Kvs {
			ref, _ := objects.ParseKey(string(kv.Key))
			if err := visit(ref, kv); err != nil {
				return err
			}
			from = string(kv.Key) + "\x00"
		}
		if !page.More {
			return nil
		}
	}
}

func (p *preparation) readServiceRanges(ctx context.Context) error {
	return p.each(ctx, schema.GroupResource{Group: "networking.k8s.io", Resource: "servicecidrs"}, func(r objects.Ref, kv *mvccpb.KeyValue) error {
		o, err := p.decoder.Decode(r, kv.Value)
		if err == nil && r.Name == "kubernetes" {
			p.serviceRanges, _, err = unstructured.NestedStringSlice(o.Object, "spec", "cidrs")
		}
		return err
	})
}

// dropAggregatedAPIs keeps discovery whole. kubectl and helm complain of an API that is listed and does not answer.
func (p *preparation) dropAggregatedAPIs(ctx context.Context) error {
	return p.each(ctx, objects.APIServices, func(r objects.Ref, kv *mvccpb.KeyValue) error {
		o, err := p.decoder.Decode(r, kv.Value)
		if err != nil {
			return err
		}
		if service, _, _ := unstructured.NestedFieldNoCopy(o.Object, "spec", "service"); service != nil {
			p.notes = append(p.notes, fmt.Sprintf("The API %s is left out, as a Pod served it.", r.Name))
			_, err = p.kv.Delete(ctx, r.Key())
		}
		return err
	})
}

// dropConversions has a CRD with a conversion webhook serve only the versions in which its objects are stored.
func (p *preparation) dropConversions(ctx context.Context) error {
	return p.each(ctx, objects.CRDs, func(r objects.Ref, kv *mvccpb.KeyValue) error {
		crd, err := objects.DecodeCRD(kv.Value)
		if err != nil || crd.Spec.Conversion == nil || crd.Spec.Conversion.Strategy != apiextensionsv1.WebhookConverter {
			return err
		}
		crd.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.NoneConverter}
		for i, version := range crd.Spec.Versions {
			crd.Spec.Versions[i].Served = slices.Contains(crd.Status.StoredVersions, version.Name)
		}
		p.notes = append(p.notes, fmt.Sprintf("%s are not converted, as that needs a webhook. They were stored as %s.",
			r.Name, english.WordSeries(crd.Status.StoredVersions, "or")))
		value, err := json.Marshal(crd)
		if err == nil {
			_, err = p.kv.Put(ctx, r.Key(), string(value))
		}
		return err
	})
}

// dropUnreadableSecrets lets the API server start, which it does not while it cannot list them.
func (p *preparation) dropUnreadableSecrets(ctx context.Context) error {
	var dropped int
	var cause error
	err := p.each(ctx, objects.Secrets, func(r objects.Ref, kv *mvccpb.KeyValue) (err error) {
		if plain, unreadable := p.decoder.Decrypt(kv.Value); unreadable != nil {
			dropped, cause = dropped+1, unreadable
			_, err = p.kv.Delete(ctx, r.Key())
		} else if !bytes.Equal(plain, kv.Value) {
			p.secretsKeys, err = p.decoder.Keys()
		}
		return err
	})
	if dropped > 0 {
		p.notes = append(p.notes, fmt.Sprintf("%s left out. The last: %v.", english.Plural(dropped, "Secret is", "Secrets are"), cause))
	}
	return err
}
