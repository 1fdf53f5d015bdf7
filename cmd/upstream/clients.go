package upstream

import (
	"context"
	"fmt"
	"net"
	"os"

	"github.com/spf13/cobra"
	"go.etcd.io/etcd/etcdctl/v3/ctlv3"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // the auth providers a kubeconfig may name
	"k8s.io/client-go/rest"
	"k8s.io/component-base/cli"
	"k8s.io/component-base/logs"
	kubectlcmd "k8s.io/kubectl/pkg/cmd"
	"k8s.io/kubectl/pkg/cmd/plugin"
	kubectlutil "k8s.io/kubectl/pkg/cmd/util"

	"quorate.dev/quorate/cmd/upstream/credentials"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/noproxy"
	"quorate.dev/quorate/pkg/cluster/operator"
)

func kubectl() int {
	given := os.Getenv("KUBECONFIG")
	warn(credentials.Kubectl(os.Args[1:], dataDir))
	if os.Getenv("KUBECONFIG") != given { // it is this host's cluster
		noproxy.ExemptAddresses()
	}
	// Plugins and .kuberc are handled before flags are parsed, and should obey -v
	// too. A bad value is reported by the parsing that follows.
	_, _ = logs.GlogSetter(kubectlcmd.GetLogVerbosity(os.Args))
	if err := cli.RunNoErrOutput(kubectlCommand()); err != nil {
		kubectlutil.CheckErr(err)
		return 1
	}
	return 0
}

// kubectlCommand is upstream's, except that without any cluster to call it says why, at its first request.
func kubectlCommand() *cobra.Command {
	lacking := credentials.LackedByKubectl(os.Args[1:], dataDir)
	if lacking == nil {
		return kubectlcmd.NewDefaultKubectlCommand()
	}
	flags := genericclioptions.NewConfigFlags(true).WithDeprecatedPasswordFlag().WithWrapConfigFn(func(c *rest.Config) *rest.Config {
		c.Dial = func(context.Context, string, string) (net.Conn, error) {
			fmt.Fprintln(os.Stderr, "quorate:", lacking)
			os.Exit(1) // kubectl would try again, and log each try
			return nil, lacking
		}
		return c
	})
	return kubectlcmd.NewDefaultKubectlCommandWithArgs(kubectlcmd.KubectlOptions{
		PluginHandler: kubectlcmd.NewDefaultPluginHandler(plugin.ValidPluginFilenamePrefixes), Arguments: os.Args, ConfigFlags: flags,
		IOStreams: genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr},
	})
}

func etcdctl() int {
	noproxy.ExemptAddresses()
	args, err := credentials.Etcdctl(os.Args[1:], dataDir)
	warn(err)
	os.Args = append([]string{os.Args[0]}, args...)
	ctlv3.MustStart()
	return 0
}

func dataDir() (datadir.Dir, error) {
	path, err := config.DataDir("")
	if err != nil {
		return "", err
	}
	// Going on without this host's credentials could reach the other cluster through the user's own.
	if err := operator.CheckLocal(context.Background(), datadir.Dir(path)); err != nil {
		fmt.Fprintln(os.Stderr, "quorate:", err)
		os.Exit(1)
	}
	return datadir.Dir(path), nil
}

// warn does not stop the client, which has commands that need no server.
func warn(err error) {
	if err != nil {
		fmt.Fprintf(os.Stderr, "quorate: %s runs without this host's credentials: %v\n", os.Args[0], err)
	}
}
