package certificate

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/cmd/internal/cmdutil"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/listing"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/pki/keyring"
	"quorate.dev/quorate/pkg/rollout/rotation"
)

func rotateCACommand() *cli.Command {
	return &cli.Command{
		Name: "rotate-ca", Usage: "Replace the cluster's CAs, service account key and tokens while it runs",
		Description: "All hosts first trust the new CAs, and then use them. The old ones stay valid until --finish.\n" +
			"The cluster does the work, one server at a time. Run the command again to see how far it is.",
		Flags: append(cmdutil.RotationFlags(),
			&cli.StringFlag{Name: "path", Usage: "move to the CAs in `DIR`, or in DIR/tls, laid out as in server/tls; any that are missing are made"},
			&cli.StringSliceFlag{Name: "without", Usage: "do not wait for the host of `NODE`"},
			&cli.BoolFlag{Name: "finish", Usage: "list who would be locked out, and drop the old CAs"},
			&cli.BoolFlag{Name: "abort", Usage: "go back to the old CAs"},
			&cli.BoolFlag{Name: "force", Usage: "with --finish, go ahead without asking, whoever is locked out"},
		),
		Before: cmdutil.NoArgs, Action: rotateCA,
	}
}

func rotateCA(c *cli.Context) error {
	finishes, aborts := c.Bool("finish"), c.Bool("abort")
	switch {
	case finishes && aborts:
		return errors.New("give --finish or --abort, not both")
	case (finishes || aborts) && (c.IsSet("path") || c.IsSet("without")):
		return errors.New("--path and --without go with neither --finish nor --abort; run the command once for each")
	}
	dir, err := serverDir(c)
	if err != nil {
		return err
	}
	if !finishes && !aborts {
		return begin(c, dir)
	}
	status, err := cmdutil.Ask(c, rotation.GetStatus, serverapi.None{})
	switch {
	case err != nil:
		return err
	case status.CAPhase == "":
		cmdutil.Say(c, "No rotation of the CAs is under way, so there is nothing to do.")
		return nil
	case finishes:
		return finish(c, dir, status.CAPhase)
	}
	return abort(c, dir)
}

func begin(c *cli.Context, dir datadir.Dir) (err error) {
	request := rotation.Request{Without: c.StringSlice("without"), DryRun: c.Bool("dry-run")}
	if c.IsSet("path") {
		if request.Own, err = readOwn(c.String("path")); err != nil {
			return err
		}
	}
	plan, err := cmdutil.Ask(c, rotation.BeginCAs, request)
	if err != nil {
		return err
	}
	showPlan(c, plan, request)
	if request.DryRun {
		cmdutil.Say(c, "This was a dry run. Nothing was changed.")
		return nil
	}
	if !plan.UnderWay {
		cmdutil.Say(c, "All three tokens have been replaced. Backups from now on open only with the new one in %s.", dir.Token())
	}
	status, err := cmdutil.FollowRotation(c, func(s rotation.Status) bool { return !s.CAPhase.Busy() })
	switch {
	case err != nil:
		return err
	case status.CAPhase == "":
		cmdutil.Say(c, "The rotation has been finished or aborted by another command.")
		return nil
	}
	cmdutil.Say(c, `Every host now uses the new CAs. The old ones still work. Next:
  1. Replace your saved tokens with those in %s, which pin the new CA.
  2. Copy %s again, wherever you use it.
  3. Run "quorate certificate rotate-ca --finish". It first lists who still needs the old CAs.`, filepath.Dir(dir.Token()), dir.AdminKubeconfig())
	return nil
}

func readOwn(folder string) (pki.Signers, error) {
	if nested := filepath.Join(folder, "tls"); datadir.Exists(nested) { // as K3s has it
		folder = nested
	}
	own, err := keyring.ReadOwn(folder)
	if err == nil && len(own.CAs) == 0 {
		err = fmt.Errorf("--path: %s holds no CA, such as server-ca.crt with server-ca.key; correct it, or leave it out for new self-signed CAs", folder)
	}
	return own, err
}

func showPlan(c *cli.Context, plan rotation.Plan, request rotation.Request) {
	if plan.UnderWay {
		cmdutil.Say(c, "A rotation of the CAs is under way.")
		return
	}
	rows := [][]string{{"KEY", "REPLACED BY"}}
	origin := func(own []byte) string {
		if own != nil {
			return "yours, from --path"
		}
		return "a new one"
	}
	for _, name := range datadir.CANames {
		rows = append(rows, []string{string(name), origin(request.Own.CAs[name].Cert)})
	}
	cmdutil.Say(c, "%s", cmdutil.Table(append(rows, []string{"service.key", origin(request.Own.ServiceAccountKey)})))
	cmdutil.Say(c, "Servers that restart twice, one at a time: %s.", listing.Short(plan.Servers))
	if len(plan.Agents) > 0 {
		cmdutil.Say(c, "Agents that follow, while their Pods keep running: %s.", listing.Short(plan.Agents))
	}
	for _, node := range slices.Sorted(maps.Keys(plan.Recipients)) {
		cmdutil.Say(c, "The new keys go to %s, encrypted to %s.", node, plan.Recipients[node])
	}
	for _, warning := range plan.Warnings {
		cmdutil.Say(c, "Warning: %s", warning)
	}
}

func finish(c *cli.Context, dir datadir.Dir, phase pki.CAPhase) error {
	if _, err := cmdutil.Ask(c, rotation.Finish, true); err != nil {
		return err
	}
	if phase == pki.Issued {
		lockouts, err := cmdutil.Ask(c, rotation.ListLockouts, serverapi.None{})
		if err != nil {
			return fmt.Errorf("cannot tell who would be locked out: %w", err)
		}
		showLockouts(c, dir, lockouts)
		switch {
		case c.Bool("dry-run"), c.Bool("force"):
		case len(lockouts.Hosts)+len(lockouts.Tokens) > 0:
			return errors.New("nothing was changed, as hosts or tokens would be locked out; see to them, or give --force")
		case !cmdutil.Confirmed(c):
			return errors.New("that was not confirmed; nothing was changed")
		}
	}
	return conclude(c, rotation.Finish, "The old CAs, service account key and tokens open nothing now.\n"+
		`After a leak, also run "quorate secrets-encrypt rotate-keys", and look for Nodes, RBAC bindings, tokens and Pods that you did not make.`)
}

func showLockouts(c *cli.Context, dir datadir.Dir, l rotation.Lockouts) {
	cmdutil.Say(c, "Dropping the old CAs locks out:")
	for _, kind := range []struct {
		names []string
		text  string
	}{
		{l.Hosts, "Hosts without the new CAs. Each comes back when it is started with the new token."},
		{l.Tokens, "Secrets with an old service account token. Make each anew, and hand out its token."},
		{l.Pods, "Pods from before the rotation, if they call the API and read their token or CA only once. Restart those."},
	} {
		if len(kind.names) > 0 {
			cmdutil.Say(c, "- %s", kind.text)
		}
		for _, name := range kind.names {
			cmdutil.Say(c, "    %s", name)
		}
	}
	cmdutil.Say(c, "- Kubeconfigs and client certificates that were copied or issued before the rotation, which the cluster cannot list.\n    The new kubeconfig is %s.", dir.AdminKubeconfig())
}

func abort(c *cli.Context, dir datadir.Dir) error {
	return conclude(c, rotation.Abort, fmt.Sprintf("The cluster is back on its old CAs. The tokens stay replaced: save those in %s.\n"+
		"Copy again any kubeconfig that you took during the rotation.", filepath.Dir(dir.Token())))
}

// conclude takes the step that ends a rotation, and follows it.
func conclude(c *cli.Context, step serverapi.Route[bool, serverapi.None], done string) error {
	if _, err := cmdutil.Ask(c, step, c.Bool("dry-run")); err != nil {
		return err
	}
	if c.Bool("dry-run") {
		cmdutil.Say(c, "This was a dry run. Nothing was changed.")
		return nil
	}
	_, err := cmdutil.FollowRotation(c, func(s rotation.Status) bool { return s.CAPhase == "" })
	if err == nil {
		cmdutil.Say(c, "%s", done)
	}
	return err
}
