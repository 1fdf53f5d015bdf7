package upstream

import (
	"context"
	"fmt"
	"os"

	"go.etcd.io/etcd/etcdctl/v3/ctlv3"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // the auth providers a kubeconfig may name
	"k8s.io/component-base/cli"
	"k8s.io/component-base/logs"
	kubectlcmd "k8s.io/kubectl/pkg/cmd"
	kubectlutil "k8s.io/kubectl/pkg/cmd/util"

	"quorate.dev/quorate/cmd/upstream/credentials"
	"quorate.dev/quorate/pkg/config"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/operator"
)

func kubectl() int {
	warn(credentials.Kubectl(os.Args[1:], dataDir))
	// Plugins and .kuberc are handled before flags are parsed, and should obey -v
	// too. A bad value is reported by the parsing that follows.
	_, _ = logs.GlogSetter(kubectlcmd.GetLogVerbosity(os.Args))
	if err := cli.RunNoErrOutput(kubectlcmd.NewDefaultKubectlCommand()); err != nil {
		kubectlutil.CheckErr(err)
		return 1
	}
	return 0
}

func etcdctl() int {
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
