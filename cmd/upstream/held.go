package upstream

import (
	"context"
	"errors"
	"io"
	"net"
	"net/url"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/validating"
	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/rest"
	apiserverapp "k8s.io/kubernetes/cmd/kube-apiserver/app"
	"k8s.io/kubernetes/cmd/kube-apiserver/app/options"

	"quorate.dev/quorate/pkg/cluster/clustercopy"
)

var errHeld = errors.New("this cluster is a copy, and its workloads are held; `" + clustercopy.Command + "` lets them run")

// newConfig is upstream's NewConfig. With held, the API server creates no Pod, and calls no webhook and no aggregated API.
func newConfig(opts options.CompletedOptions, held bool) (*apiserverapp.Config, error) {
	if !held {
		return apiserverapp.NewConfig(opts)
	}
	// Admission webhooks are skipped and not failed, or one that fails closed would keep the operator from changing the copy.
	const plugin = "HoldWorkloads"
	plugins, webhooks := opts.Admission.GenericAdmission, []string{mutating.PluginName, validating.PluginName}
	without := func(names []string) []string {
		return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(webhooks, name) })
	}
	plugins.Plugins.Register(plugin, func(io.Reader) (admission.Interface, error) {
		return holdWorkloads{admission.NewHandler(admission.Create)}, nil
	})
	plugins.RecommendedPluginOrder = append(without(plugins.RecommendedPluginOrder), plugin)
	if opts.Admission.PluginNames != nil {
		opts.Admission.PluginNames = append(without(opts.Admission.PluginNames), plugin)
	}
	config, err := apiserverapp.NewConfig(opts)
	if err != nil {
		return nil, err
	}
	config.Aggregator.ExtraConfig.ServiceResolver = nowhere{}
	config.ApiExtensions.ExtraConfig.AuthResolverWrapper = func(webhook.AuthenticationInfoResolver) webhook.AuthenticationInfoResolver { return nowhere{} }
	return config, nil
}

type holdWorkloads struct{ *admission.Handler }

// Validate refuses Pods. It also refuses the Jobs of CronJobs, which would pile up and then all run at once.
func (holdWorkloads) Validate(_ context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	if a.GetSubresource() != "" {
		return nil
	}
	switch a.GetResource().GroupResource() {
	case corev1.Resource("pods"):
		return admission.NewForbidden(a, errHeld)
	case batchv1.Resource("jobs"):
		job, err := meta.Accessor(a.GetObject())
		if err != nil {
			return err
		}
		if owner := metav1.GetControllerOf(job); owner != nil && owner.Kind == "CronJob" {
			return admission.NewForbidden(a, errHeld)
		}
	}
	return nil
}

// nowhere leads to no aggregated API and no conversion webhook.
type nowhere struct{}

func (nowhere) ResolveEndpoint(string, string, int32) (*url.URL, error) { return nil, errHeld }

// ClientConfigFor fails only the calls, so that a resource can still be used in the version in which it is stored.
func (nowhere) ClientConfigFor(string) (*rest.Config, error) {
	return &rest.Config{Dial: func(context.Context, string, string) (net.Conn, error) { return nil, errHeld }}, nil
}

func (n nowhere) ClientConfigForService(string, string, int) (*rest.Config, error) {
	return n.ClientConfigFor("")
}
