package history

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/sirupsen/logrus"
	"github.com/urfave/cli/v2"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"quorate.dev/quorate/cmd/internal/cmdutil"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/limited"
	"quorate.dev/quorate/pkg/recovery/history/historyapi"
)

func openCommand() *cli.Command {
	return &cli.Command{
		Name: "open", Usage: "Serve a past moment as a read-only Kubernetes API, until Ctrl-C", Description: whenHelp,
		Flags: flags(
			&cli.StringFlag{Name: "at", Usage: "`WHEN` (default: the latest)"},
			&cli.StringFlag{Name: "write-kubeconfig", Aliases: []string{"o"}, Usage: "the `FILE` to write for kubectl; it is deleted at the end"},
		),
		Before: func(c *cli.Context) error {
			return cmp.Or(cmdutil.NoArgs(c), checkKubeconfig(c.String("write-kubeconfig")))
		},
		Action: run(false, open),
	}
}

// checkKubeconfig refuses to replace a file, unless it is empty or an earlier run was killed and left it.
func checkKubeconfig(path string) error {
	if path == "" {
		return errors.New("say where to write the kubeconfig, as in --write-kubeconfig past.yaml")
	}
	data, err := limited.ReadFile(path, limited.MaxText)
	if errors.Is(err, fs.ErrNotExist) || (err == nil && len(data) == 0) {
		return nil
	} else if err != nil {
		return fmt.Errorf("%w; choose another --write-kubeconfig", err)
	}
	if kubeconfig, err := clientcmd.Load(data); err != nil || !historyapi.IsOwn(kubeconfig) {
		return fmt.Errorf("%s exists, and would be replaced and then deleted; give --write-kubeconfig a new file", path)
	}
	return nil
}

func open(c call) error {
	found, err := c.Database(c.Context.Context, c.at)
	if err != nil {
		return err
	}
	defer found.Close()
	c.doneReading()
	logrus.SetLevel(logrus.ErrorLevel) // a child's start and stop are no news here
	path := c.String("write-kubeconfig")
	var written []byte
	defer func() {
		// Another run may have taken the file over.
		if now, _ := limited.ReadFile(path, limited.MaxText); written != nil && bytes.Equal(now, written) {
			_ = os.Remove(path)
		}
	}()
	return historyapi.Serve(c.Context.Context, historyapi.Options{
		Database: found.Scratch, Decoder: c.Decoder,
		Ready: func(kubeconfig clientcmdapi.Config, notes []string) (err error) {
			if written, err = clientcmd.Write(kubeconfig); err == nil {
				err = datadir.WriteFile(path, written, 0o600)
			}
			if err != nil {
				return fmt.Errorf("%w; choose another --write-kubeconfig", err)
			}
			for _, note := range notes {
				cmdutil.Say(c.Context, "%s", note)
			}
			cmdutil.Say(c.Context, "Serving %s, read-only, until Ctrl-C. Its kubeconfig is %s.", found.Point, path)
			return nil
		},
	})
}
