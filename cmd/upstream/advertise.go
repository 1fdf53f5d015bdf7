package upstream

import (
	"context"
	"errors"
	"net"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/component-base/cli/globalflag"
	"k8s.io/component-base/compatibility"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	apiserverapp "k8s.io/kubernetes/cmd/kube-apiserver/app"
	"k8s.io/kubernetes/cmd/kube-apiserver/app/options"
	"k8s.io/kubernetes/pkg/controlplane/reconcilers"

	"quorate.dev/quorate/pkg/controlplane"
)

// advertisingAPIServer is kube-apiserver with --advertise-port. Upstream always puts the port that it listens on
// into the Endpoints of the kubernetes Service, and its command gives no way to reach the part that does.
func advertisingAPIServer() *cobra.Command {
	settings := options.NewServerRunOptions()
	globals := settings.GenericServerRunOptions.ComponentGlobalsRegistry
	var port uint16
	cmd := &cobra.Command{
		Use: controlplane.APIServer, Args: cobra.NoArgs, SilenceUsage: true,
		PersistentPreRunE: func(*cobra.Command, []string) error { return globals.Set() },
		RunE: func(*cobra.Command, []string) error {
			rest.SetDefaultWarningHandler(rest.NoWarnings{})
			if err := logsapi.ValidateAndApply(settings.Logs, globals.FeatureGateFor(compatibility.DefaultKubeComponent)); err != nil {
				return err
			}
			globals.AddMetrics()
			return serveAdvertising(genericapiserver.SetupSignalContext(), settings, port)
		},
	}
	for _, set := range settings.Flags().FlagSets {
		cmd.Flags().AddFlagSet(set)
	}
	globalflag.AddGlobalFlags(cmd.Flags(), cmd.Name(), logs.SkipLoggingConfigurationFlags())
	cmd.Flags().Uint16Var(&port, controlplane.AdvertisePortFlag, 0, "The port in the Endpoints of the kubernetes Service.")
	return cmd
}

func serveAdvertising(ctx context.Context, settings *options.ServerRunOptions, port uint16) error {
	opts, err := settings.Complete(ctx)
	if err != nil {
		return err
	}
	opts.InformerName, err = cache.NewInformerName(controlplane.APIServer)
	if err := errors.Join(append(opts.Validate(), err)...); err != nil {
		return err
	}
	config, err := apiserverapp.NewConfig(opts)
	if err != nil {
		return err
	}
	completed, err := config.Complete()
	if err != nil {
		return err
	}
	endpoints := &completed.KubeAPIs.EndpointReconcilerConfig
	endpoints.Reconciler = onPort{endpoints.Reconciler, int32(port)}
	chain, err := apiserverapp.CreateServerChain(completed)
	if err != nil {
		return err
	}
	server, err := chain.PrepareRun()
	if err != nil {
		return err
	}
	return server.Run(ctx)
}

// onPort reconciles the Endpoints with another port.
type onPort struct {
	reconcilers.EndpointReconciler
	port int32
}

func (r onPort) ReconcileEndpoints(service string, ip net.IP, ports []corev1.EndpointPort, reconcilePorts bool) error {
	return r.EndpointReconciler.ReconcileEndpoints(service, ip, r.replace(ports), reconcilePorts)
}

func (r onPort) RemoveEndpoints(service string, ip net.IP, ports []corev1.EndpointPort) error {
	return r.EndpointReconciler.RemoveEndpoints(service, ip, r.replace(ports))
}

func (r onPort) replace(ports []corev1.EndpointPort) []corev1.EndpointPort {
	ports = slices.Clone(ports)
	for i := range ports {
		ports[i].Port = r.port
	}
	return ports
}
