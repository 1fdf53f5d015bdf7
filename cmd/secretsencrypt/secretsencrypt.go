// Package secretsencrypt is the command `quorate secrets-encrypt`.
package secretsencrypt

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"

	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/cmd/internal/cmdutil"
	"quorate.dev/quorate/pkg/base/listing"
	"quorate.dev/quorate/pkg/cluster/encryption"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/rollout/rotation"
)

// Command returns `quorate secrets-encrypt`.
func Command() *cli.Command {
	return &cli.Command{
		Name:  "secrets-encrypt",
		Usage: "Show and replace the key that encrypts Secrets",
		Subcommands: []*cli.Command{
			{
				Name: "status", Usage: "Show which servers encrypt, and how many Secrets are under each key",
				Flags: []cli.Flag{cmdutil.DataDirFlag(), cmdutil.OutputFlag()}, Before: cmdutil.NoArgs, Action: status,
			},
			{
				Name: "rotate-keys", Usage: "Encrypt all Secrets with a new key, and drop the old",
				Description: "The cluster does the work, one server at a time. While it does, this command shows how far it is.",
				Flags:       cmdutil.RotationFlags(), Before: cmdutil.NoArgs, Action: rotate,
			},
		},
	}
}

func status(c *cli.Context) error {
	s, err := cmdutil.Ask(c, rotation.GetEncryption, serverapi.None{})
	if err != nil {
		return err
	}
	return cmdutil.Print(c, s, func(w io.Writer) {
		servers := [][]string{{"SERVER", "ENCRYPTION"}}
		for _, node := range slices.Sorted(maps.Keys(s.Servers)) {
			servers = append(servers, []string{node, string(s.Servers[node])})
		}
		uses := map[string]string{encryption.Plain: "not encrypted", encryption.Foreign: "not quorate's"}
		for i, key := range s.Keys {
			uses[key] = "read only"
			if i == 0 {
				uses[key] = "present"
			}
		}
		keys := [][]string{{"KEY", "USE", "SECRETS"}}
		for _, key := range append(s.Keys, slices.Sorted(maps.Keys(s.Secrets))...) {
			if !slices.ContainsFunc(keys, func(row []string) bool { return row[0] == key }) {
				keys = append(keys, []string{key, cmp.Or(uses[key], "dropped"), strconv.Itoa(s.Secrets[key])})
			}
		}
		_, _ = fmt.Fprintf(w, "%s\n%s\nRotation: %s\n", cmdutil.Table(servers), cmdutil.Table(keys), cmp.Or(rotation.Describe("", s.Phase), "none under way"))
	})
}

func rotate(c *cli.Context) error {
	plan, err := cmdutil.Ask(c, rotation.BeginKey, c.Bool("dry-run"))
	if err != nil {
		return err
	}
	if plan.UnderWay {
		cmdutil.Say(c, "A rotation of the key is under way.")
	} else {
		cmdutil.Say(c, "Servers that restart three times, one at a time: %s.", listing.Short(plan.Servers))
	}
	for _, warning := range plan.Warnings {
		cmdutil.Say(c, "Warning: %s", warning)
	}
	if c.Bool("dry-run") {
		cmdutil.Say(c, "This was a dry run. Nothing was changed.")
		return nil
	}
	if _, err := cmdutil.FollowRotation(c, func(s rotation.Status) bool { return s.KeyPhase == "" }); err != nil {
		return err
	}
	cmdutil.Say(c, "All Secrets are encrypted with the new key. The old key still opens the backups made before.\n"+
		`The server token opens the new key. If that token has leaked, run "quorate certificate rotate-ca" to its finish, and then this again.`)
	return nil
}
