package upstream

import (
	"context"
	"os"
	"slices"
	"strings"
	_ "time/tzdata" // CronJob time zones, on hosts without a zone database

	"k8s.io/component-base/cli"
	_ "k8s.io/component-base/logs/json/register"          // --logging-format=json
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // client and work queue metrics
	_ "k8s.io/component-base/metrics/prometheus/version"  // kubernetes_build_info
	apiserverapp "k8s.io/kubernetes/cmd/kube-apiserver/app"
	controllermanagerapp "k8s.io/kubernetes/cmd/kube-controller-manager/app"
	proxyapp "k8s.io/kubernetes/cmd/kube-proxy/app"
	schedulerapp "k8s.io/kubernetes/cmd/kube-scheduler/app"
	kubeletapp "k8s.io/kubernetes/cmd/kubelet/app"

	"quorate.dev/quorate/pkg/addons/metricsapi"
	"quorate.dev/quorate/pkg/availability/roles"
)

// hasFlag reports whether a flag is given as a server gives it to its children.
func hasFlag(name string) bool {
	return slices.ContainsFunc(os.Args, func(arg string) bool { return strings.HasPrefix(arg, "--"+name+"=") })
}

func apiServer() int {
	if hasFlag(metricsapi.SocketFlag) {
		return cli.Run(serversAPIServer())
	}
	return cli.Run(apiserverapp.NewAPIServerCommand())
}

func controllerManager() int {
	if hasFlag(roles.Flag) {
		return cli.Run(serversControllerManager())
	}
	return cli.Run(controllermanagerapp.NewControllerManagerCommand())
}

func scheduler() int {
	if hasFlag(roles.Flag) {
		return cli.Run(serversScheduler())
	}
	return cli.Run(schedulerapp.NewSchedulerCommand())
}

func kubelet() int { return cli.Run(kubeletapp.NewKubeletCommand(context.Background())) }

func kubeProxy() int { return cli.Run(proxyapp.NewProxyCommand()) }
