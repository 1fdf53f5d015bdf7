// Package certificate is the command `quorate certificate`.
package certificate

import (
	"fmt"
	"io"
	"time"

	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/cmd/internal/cmdutil"
	"quorate.dev/quorate/pkg/controlplane"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/pki"
)

// Command returns `quorate certificate`.
func Command() *cli.Command {
	return &cli.Command{
		Name:  "certificate",
		Usage: "Check and replace this server's certificates",
		Subcommands: []*cli.Command{
			{
				Name: "check", Usage: "List the certificates, and fail if one is overdue or unreadable",
				Flags: []cli.Flag{cmdutil.DataDirFlag(), cmdutil.OutputFlag()}, Before: cmdutil.NoArgs, Action: check,
			},
			{
				Name: "rotate", Usage: "Replace the leaf certificates and their keys; a running server needs no restart",
				Flags: []cli.Flag{cmdutil.DataDirFlag()}, Before: cmdutil.NoArgs, Action: rotate,
			},
		},
	}
}

type status string

const (
	ok         status = "OK"
	due        status = "Due"
	expired    status = "Expired"
	unreadable status = "Unreadable"
)

type entry struct {
	Name    string    `json:"name"`
	Subject string    `json:"subject,omitempty"`
	CA      bool      `json:"ca"`
	Expires time.Time `json:"expires,omitzero"`
	Status  status    `json:"status"`
}

// caNotice is how long before its end a CA, which nothing renews, counts as due.
const caNotice = 365 * 24 * time.Hour

func inspect(name, path string, now time.Time) entry {
	cert, err := pki.ReadCert(path)
	if err != nil {
		return entry{Name: name, Status: unreadable}
	}
	e := entry{Name: name, Subject: cert.Subject.CommonName, CA: cert.IsCA, Expires: cert.NotAfter, Status: ok}
	if now.After(cert.NotAfter) {
		e.Status = expired
	} else if (cert.IsCA && cert.NotAfter.Sub(now) < caNotice) || (!cert.IsCA && now.After(pki.RenewAt(cert))) {
		e.Status = due
	}
	return e
}

func check(c *cli.Context) error {
	dir, err := serverDir(c)
	if err != nil {
		return err
	}
	var entries []entry
	for _, name := range datadir.CANames {
		entries = append(entries, inspect(string(name), dir.CA(name).Cert, time.Now()))
	}
	for _, name := range datadir.LeafNames {
		entries = append(entries, inspect(string(name), dir.Leaf(name).Cert, time.Now()))
	}
	rows, bad := [][]string{{"NAME", "SUBJECT", "EXPIRES", "STATUS"}}, 0
	for _, e := range entries {
		rows = append(rows, []string{e.Name, e.Subject, e.Expires.Format(time.RFC3339), string(e.Status)})
		if e.Status != ok {
			bad++
		}
	}
	if err := cmdutil.Print(c, entries, func(w io.Writer) { _, _ = io.WriteString(w, cmdutil.Table(rows)) }); err != nil || bad == 0 {
		return err
	}
	return fmt.Errorf("%d of these need attention; starting the server, or `quorate certificate rotate`, renews all but the CAs", bad)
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
