// Package token is the command `quorate token`.
package token

import (
	"errors"
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/cmd/internal/cmdutil"
	"quorate.dev/quorate/pkg/base/limited"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/operator"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/pki/token"
)

// Command returns `quorate token`.
func Command() *cli.Command {
	return &cli.Command{
		Name:  "token",
		Usage: "Replace the cluster's tokens",
		Subcommands: []*cli.Command{{
			Name: "rotate", Usage: "Replace the server token, or another, on all servers",
			Description: "Hosts that have joined keep working. The CAs stay, and the old token still opens the backups made before.",
			Flags: []cli.Flag{
				cmdutil.DataDirFlag(),
				&cli.BoolFlag{Name: "agent", Usage: "replace the agent token"},
				&cli.BoolFlag{Name: "metrics", Usage: "replace the metrics token"},
				&cli.StringFlag{Name: "new-token", Usage: "the new `PASSWORD` (default: a random one)"},
				&cli.StringFlag{Name: "new-token-file", Usage: "read it from `FILE`, which keeps it out of the process list"},
				&cli.StringFlag{Name: "token", Aliases: []string{"t"}, Usage: "go ahead only if `TOKEN` is this cluster's"},
			},
			Before: cmdutil.NoArgs, Action: rotate,
		}},
	}
}

func rotate(c *cli.Context) error {
	client, err := cmdutil.Connect(c)
	if err != nil {
		return err
	}
	access, file := model.ServerToken, client.Dir.Token()
	switch {
	case c.Bool("agent") && c.Bool("metrics"):
		return errors.New("rotate one token at a time: give --agent or --metrics")
	case c.Bool("agent"):
		access, file = model.AgentToken, client.Dir.AgentToken()
	case c.Bool("metrics"):
		access, file = model.MetricsToken, client.Dir.MetricsToken()
	}
	password, err := newPassword(c)
	if err != nil {
		return err
	}
	if c.IsSet("token") {
		old, err := token.Parse(c.String("token"), token.Server)
		if err != nil {
			return err
		}
		if known, err := operator.CallLocal(c.Context, client, serverapi.CheckToken, model.Password{Access: access, Text: old.Password}); err != nil {
			return err
		} else if !known {
			return fmt.Errorf("--token is not this cluster's %s token, so nothing was changed; check --data-dir, or leave the flag out", access)
		}
	}
	if _, err := operator.CallLocal(c.Context, client, serverapi.RotateToken, model.Password{Access: access, Text: password}); err != nil {
		return fmt.Errorf("cannot rotate the %s token: %w", access, err)
	}
	cmdutil.Say(c, "Replaced the %s token. The new one is in %s, on every server within seconds.", access, file)
	if access == model.ServerToken {
		cmdutil.Say(c, "Any server's data dir, or the new token, restores the whole backup folder. Keep the old token only for snapshots that you copied elsewhere.")
	}
	return nil
}

func newPassword(c *cli.Context) (string, error) {
	text := c.String("new-token")
	switch {
	case c.IsSet("new-token") && c.IsSet("new-token-file"):
		return "", errors.New("give --new-token or --new-token-file, not both")
	case c.IsSet("new-token-file"):
		data, err := limited.ReadFileOrPipe(c.String("new-token-file"), limited.MaxText)
		if err != nil {
			return "", fmt.Errorf("cannot read --new-token-file: %w", err)
		}
		text = strings.TrimPrefix(string(data), "\ufeff")
	case !c.IsSet("new-token"):
		return token.NewPassword(), nil
	}
	if strings.TrimSpace(text) == "" {
		return "", errors.New("the new token is empty; give a password, or leave the flag out for a random one")
	}
	tok, err := token.Parse(text, token.Server)
	return tok.Password, err
}
