package upstream

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/flagz"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/component-base/cli/globalflag"
	"k8s.io/component-base/compatibility"
	"k8s.io/component-base/featuregate"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	aggregatorapiserver "k8s.io/kube-aggregator/pkg/apiserver"
	apiserverapp "k8s.io/kubernetes/cmd/kube-apiserver/app"
	"k8s.io/kubernetes/cmd/kube-apiserver/app/options"
	"k8s.io/kubernetes/pkg/controlplane/reconcilers"

	"quorate.dev/quorate/pkg/addons/metricsapi"
	"quorate.dev/quorate/pkg/availability/roles"
	"quorate.dev/quorate/pkg/cluster/clustercopy"
	"quorate.dev/quorate/pkg/kube/controlplane"
)

// serversAPIServer is kube-apiserver as a server runs it, with more flags. Upstream always puts the port that it
// listens on into the Endpoints of the kubernetes Service, and reaches an aggregated API only through a Service.
// Its command gives no way to the parts that do so.
func serversAPIServer() *cobra.Command {
	settings := options.NewServerRunOptions()
	globals := settings.GenericServerRunOptions.ComponentGlobalsRegistry
	var port uint16
	var socket string
	var held bool
	cmd := &cobra.Command{
		Use: controlplane.APIServer, Args: cobra.NoArgs, SilenceUsage: true,
		PersistentPreRunE: func(*cobra.Command, []string) error { return globals.Set() },
		RunE: func(*cobra.Command, []string) error {
			rest.SetDefaultWarningHandler(rest.NoWarnings{})
			gates := globals.FeatureGateFor(compatibility.DefaultKubeComponent)
			if err := logsapi.ValidateAndApply(settings.Logs, gates); err != nil {
				return err
			}
			gates.(featuregate.MutableFeatureGate).AddMetrics()
			globals.AddMetrics()
			return serveAPI(genericapiserver.SetupSignalContext(), settings, port, strings.TrimPrefix(socket, "unix://"), held)
		},
	}
	sets := settings.Flags()
	settings.Flagz = flagz.NamedFlagSetsReader{FlagSets: sets}
	for _, set := range sets.FlagSets {
		cmd.Flags().AddFlagSet(set)
	}
	globalflag.AddGlobalFlags(cmd.Flags(), cmd.Name(), logs.SkipLoggingConfigurationFlags())
	cmd.Flags().Uint16Var(&port, controlplane.AdvertisePortFlag, 0, "The port in the Endpoints of the kubernetes Service.")
	cmd.Flags().StringVar(&socket, metricsapi.SocketFlag, "", "The socket on which the server answers the metrics API.")
	cmd.Flags().BoolVar(&held, clustercopy.HoldFlag, false, "Create no Pod, and call no webhook or aggregated API.")
	return cmd
}

func serveAPI(ctx context.Context, settings *options.ServerRunOptions, port uint16, socket string, held bool) error {
	opts, err := settings.Complete(ctx)
	if err != nil {
		return err
	}
	opts.InformerName, err = cache.NewInformerName(controlplane.APIServer)
	if err := errors.Join(append(opts.Validate(), err)...); err != nil {
		return err
	}
	config, err := newConfig(opts, held)
	if err != nil {
		return err
	}
	aggregator := &config.Aggregator.ExtraConfig
	aggregator.ServiceResolver, aggregator.ProxyTransport = toSocket{aggregator.ServiceResolver}, withSocket(aggregator.ProxyTransport, socket)
	// The aggregator's filters are the ones that every request passes.
	usual := config.Aggregator.GenericConfig.BuildHandlerChainFunc
	config.Aggregator.GenericConfig.BuildHandlerChainFunc = func(api http.Handler, c *genericapiserver.Config) http.Handler {
		return roles.Fence(api, func(api http.Handler) http.Handler { return usual(api, c) })
	}
	generic := config.KubeAPIs.ControlPlane.Generic
	buildLessOpenAPI(generic)
	addHooks := replaceHooks(generic)
	if err := writeLessWhenIdle(config.KubeAPIs); err != nil {
		return err
	}
	completed, err := config.Complete()
	if err != nil {
		return err
	}
	endpoints := &completed.KubeAPIs.EndpointReconcilerConfig
	endpoints.Reconciler = &mayHaveLeft{EndpointReconciler: endpoints.Reconciler}
	if port != 0 {
		endpoints.Reconciler = onPort{endpoints.Reconciler, int32(port)}
	}
	chain, err := apiserverapp.CreateServerChain(completed)
	if err != nil {
		return err
	}
	addHooks(chain.GenericAPIServer)
	if err := serveOpenAPIOnDemand(chain.GenericAPIServer.NextDelegate().(*genericapiserver.GenericAPIServer), generic); err != nil {
		return err
	}
	server, err := chain.PrepareRun()
	if err != nil {
		return err
	}
	generic.OpenAPIV3Config.Definitions = nil // 8 MB that only the start needs
	return server.Run(ctx)
}

// socketHost stands for the socket. It is no valid name, so no Service's externalName can be it, and its ending keeps it from an HTTP proxy.
const socketHost = "_metrics.kube-system.svc:443"

// toSocket resolves the metrics API's Service to socketHost.
type toSocket struct {
	aggregatorapiserver.ServiceResolver
}

func (r toSocket) ResolveEndpoint(namespace, name string, port int32) (*url.URL, error) {
	if namespace == metav1.NamespaceSystem && name == metricsapi.Service {
		return &url.URL{Scheme: "https", Host: socketHost}, nil
	}
	return r.ServiceResolver.ResolveEndpoint(namespace, name, port)
}

// withSocket returns a transport that dials the socket for socketHost. The aggregator uses only its dialer.
func withSocket(usual *http.Transport, socket string) *http.Transport {
	return &http.Transport{DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		if address == socketHost {
			network, address = "unix", socket
		}
		return usual.DialContext(ctx, network, address)
	}}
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
