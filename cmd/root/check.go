package root

import (
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/etcd"
)

// checkCommand is the child in which a server checks its member's data.
func checkCommand() *cli.Command {
	return &cli.Command{Name: etcd.CheckCommand, Hidden: true, SkipFlagParsing: true, Action: func(c *cli.Context) error {
		end, err := etcd.Folder{Dir: datadir.Dir(c.Args().First())}.VerifyHere()
		if errors.Is(err, etcd.ErrCorrupt) {
			return cli.Exit(err, etcd.ExitCorrupt)
		} else if err != nil {
			return err
		}
		_, err = fmt.Fprintln(c.App.Writer, end)
		return err
	}}
}
