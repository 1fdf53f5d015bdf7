// Package certificate is the command `quorate certificate`.
package certificate

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/cmd/internal/cmdutil"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/kube/controlplane"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/pki/expiry"
)

// Command returns `quorate certificate`.
func Command() *cli.Command {
	return &cli.Command{
		Name:  "certificate",
		Usage: "Check and replace this server's certificates, and the cluster's CAs",
		Subcommands: []*cli.Command{
			{
				Name: "check", Usage: "List the certificates, and fail if one is overdue or unreadable",
				Flags: []cli.Flag{cmdutil.DataDirFlag(), cmdutil.OutputFlag()}, Before: cmdutil.NoArgs, Action: check,
			},
			{
				Name: "rotate", Usage: "Replace the leaf certificates and their keys; a running server needs no restart",
				Flags: []cli.Flag{cmdutil.DataDirFlag()}, Before: cmdutil.NoArgs, Action: rotate,
			},
			rotateCACommand(),
		},
	}
}

func check(c *cli.Context) error {
	dir, err := serverDir(c)
	if err != nil {
		return err
	}
	entries := expiry.OfServer(dir, time.Now())
	rows, bad := [][]string{{"NAME", "SUBJECT", "EXPIRES", "STATUS"}}, 0
	for _, e := range entries {
		rows = append(rows, []string{e.Name, e.Subject, e.Expires.Format(time.RFC3339), string(e.Status)})
		if e.Status != expiry.OK {
			bad++
		}
	}
	if err := cmdutil.Print(c, entries, func(w io.Writer) { _, _ = io.WriteString(w, cmdutil.Table(rows)) }); err != nil || bad == 0 {
		return err
	}
	return fmt.Errorf("%d of these need attention; starting the server, or `quorate certificate rotate`, renews all but the CAs, which `quorate certificate rotate-ca` replaces", bad)
}

func rotate(c *cli.Context) error {
	dir, err := serverDir(c)
	if err != nil {
		return err
	}
	authorities, err := pki.LoadAuthorities(dir)
	if err != nil {
		return fmt.Errorf("cannot read the cluster's keys: %w; run this as the user that runs the server", err)
	}
	if authorities.Ring.CAPhase.Busy() {
		return errors.New("the CAs are being rotated, which replaces these too; `quorate status` shows how far that is")
	}
	issuer := pki.Issuer{Authorities: authorities, Lifetime: pki.DefaultLifetime}
	for _, name := range datadir.LeafNames {
		if err := issuer.Rekey(dir.Leaf(name), time.Now()); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	if err := controlplane.RefreshAdminKubeconfig(dir); err != nil {
		return err
	}
	cmdutil.Say(c, "Replaced %d certificates and their keys. The old ones stay valid until they expire.", len(datadir.LeafNames))
	return nil
}

func serverDir(c *cli.Context) (datadir.Dir, error) {
	dir, err := cmdutil.DataDir(c)
	if err == nil && !datadir.Exists(dir.State()) {
		err = fmt.Errorf("no server has run in %s; run this on a server's host, or give --data-dir", dir)
	}
	return dir, err
}
