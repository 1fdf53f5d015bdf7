package upstream

import (
	"context"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/component-base/cli/flag"
	"k8s.io/component-base/cli/globalflag"
	"k8s.io/component-base/compatibility"
	"k8s.io/component-base/featuregate"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	controllermanagerapp "k8s.io/kubernetes/cmd/kube-controller-manager/app"
	controllermanageroptions "k8s.io/kubernetes/cmd/kube-controller-manager/app/options"
	schedulerapp "k8s.io/kubernetes/cmd/kube-scheduler/app"
	scheduleroptions "k8s.io/kubernetes/cmd/kube-scheduler/app/options"

	"quorate.dev/quorate/pkg/availability/roles"
	"quorate.dev/quorate/pkg/kube/controlplane"
)

const (
	// forever takes the place of the election's time limits: the server decides when its child has lost.
	forever = 10 * 365 * 24 * time.Hour
	// startBurst covers the requests with which a controller manager begins, which are up to four for each
	// controller's service account. Upstream's burst of 30 spreads them over several seconds.
	startBurst = 300
)

// serversControllerManager is kube-controller-manager for a server that holds its election.
func serversControllerManager() *cobra.Command {
	settings, err := controllermanageroptions.NewKubeControllerManagerOptions()
	if err != nil {
		return &cobra.Command{SilenceUsage: true, DisableFlagParsing: true, RunE: func(*cobra.Command, []string) error { return err }}
	}
	known, disabled, aliases := controllermanagerapp.KnownControllers(), controllermanagerapp.ControllersDisabledByDefault(), controllermanagerapp.ControllerAliases()
	settings.ParsedFlags = new(settings.Flags(known, disabled, aliases))
	setUp := func(ctx context.Context, standby *roles.Standby) (func() error, error) {
		rest.SetDefaultWarningHandler(rest.NoWarnings{})
		config, err := settings.Config(ctx, known, disabled, aliases)
		if err != nil {
			return nil, err
		}
		quick := rest.CopyConfig(config.Kubeconfig)
		quick.Burst = max(quick.Burst, startBurst)
		config.Client, err = kubernetes.NewForConfig(quick)
		config.Kubeconfig.Wrap(standby.Wrap)
		election := &config.ComponentConfig.Generic.LeaderElection
		election.RenewDeadline.Duration, election.LeaseDuration.Duration = forever, 2*forever
		return func() error { return controllermanagerapp.Run(ctx, config.Complete()) }, err
	}
	return elected(controlplane.ControllerManager, settings.ParsedFlags, settings.ComponentGlobalsRegistry, settings.Logs, setUp)
}

// serversScheduler is kube-scheduler for a server that holds its election.
func serversScheduler() *cobra.Command {
	settings := scheduleroptions.NewOptions()
	setUp := func(ctx context.Context, standby *roles.Standby) (_ func() error, err error) {
		if settings.InformerName, err = cache.NewInformerName(controlplane.Scheduler); err != nil {
			return nil, err
		}
		config, scheduler, err := schedulerapp.Setup(ctx, settings)
		if err != nil {
			return nil, err
		}
		election := config.LeaderElection
		election.RenewDeadline, election.LeaseDuration = forever, 2*forever
		election.Lock.(*resourcelock.LeaseLock).Client, err = standby.Leases()
		return func() error { return schedulerapp.Run(ctx, config, scheduler) }, err
	}
	return elected(controlplane.Scheduler, settings.Flags, settings.ComponentGlobalsRegistry, settings.Logs, setUp)
}

// elected returns a command that sets up what upstream's does, and names its holder in every request.
// Upstream's commands give no way to their clients or their election.
func elected(name string, sets *flag.NamedFlagSets, globals compatibility.ComponentGlobalsRegistry, logging *logs.Options,
	setUp func(context.Context, *roles.Standby) (run func() error, err error),
) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Args: cobra.NoArgs, SilenceUsage: true,
		PersistentPreRunE: func(*cobra.Command, []string) error { return globals.Set() },
		RunE: func(cmd *cobra.Command, _ []string) error {
			gates := globals.FeatureGateFor(compatibility.DefaultKubeComponent)
			if err := logsapi.ValidateAndApply(logging, gates); err != nil {
				return err
			}
			flag.PrintFlags(cmd.Flags())
			standby, err := roles.NewStandby(name)
			if err != nil {
				return err
			}
			const kubeconfig = "kubeconfig"
			marked, err := standby.Kubeconfig(cmd.Flag(kubeconfig).Value.String())
			if err != nil {
				return err
			}
			if err := cmd.Flags().Set(kubeconfig, marked); err != nil {
				return err
			}
			run, err := setUp(context.Background(), standby)
			if err != nil {
				return err
			}
			gates.(featuregate.MutableFeatureGate).AddMetrics()
			globals.AddMetrics()
			return run()
		},
	}
	globalflag.AddGlobalFlags(sets.FlagSet("global"), name, logs.SkipLoggingConfigurationFlags())
	for _, set := range sets.FlagSets {
		cmd.Flags().AddFlagSet(set)
	}
	cmd.Flags().Bool(roles.Flag, false, "Begin when the server says so, and leave the Lease to it.")
	return cmd
}
