package root

import (
	"fmt"
	"slices"

	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/pkg/base/config"
)

// harmless names the commands that change nothing. Only those are suggested, as people run a suggestion without reading it.
var harmless = []string{"check", "check-config", "completion", "list", "log", "ls", "ok-to-stop", "show", "status", "verify", "version"}

const (
	joinTokens = "an agent joins with the token in server/agent-token, in a server's data dir"
	encryption = "Secrets are encrypted by default, and the server's --secrets-encryption changes that"
	keyPhases  = "the cluster takes all steps of a key's rotation by itself; see `quorate secrets-encrypt --help`"
)

// ofK3s says what to do in place of the commands that K3s has and quorate lacks.
var ofK3s = map[string]map[string]string{
	"token":           {"create": joinTokens, "generate": joinTokens, "list": joinTokens, "delete": joinTokens},
	"secrets-encrypt": {"enable": encryption, "disable": encryption, "prepare": keyPhases, "rotate": keyPhases, "reencrypt": keyPhases},
}

func unknownCommand(c *cli.Context) error {
	typed, parent := c.Args().First(), c.Command.HelpName
	if instead := ofK3s[c.Command.Name][typed]; instead != "" {
		return fmt.Errorf("there is no `%s %s`, as K3s has; %s", parent, typed, instead)
	}
	var names []string
	for _, command := range c.Command.VisibleCommands() {
		names = append(names, command.Name)
	}
	// The nearest of all: a harmless one that is further off is not what was meant.
	if near := c.Command.Command(config.Nearest(typed, names)); near != nil && (len(near.Subcommands) > 0 || slices.Contains(harmless, near.Name)) {
		return fmt.Errorf("unknown command %q; did you mean `%s %s`?", typed, parent, near.Name)
	}
	return fmt.Errorf("unknown command %q; `%s --help` lists the commands", typed, parent)
}
