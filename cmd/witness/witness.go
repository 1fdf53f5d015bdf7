// Package witness is the command `quorate witness`.
package witness

import (
	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/cmd/internal/cmdutil"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/daemon/witness"
)

// Command returns `quorate witness`, which runs until SIGTERM or SIGINT.
func Command() *cli.Command {
	return cmdutil.Daemon("witness", "Break the tie between two servers, and run nothing else",
		[]string{"--server https://SERVER:9345 --token AGENT-TOKEN --node-name NAME"}, config.LoadWitness, witness.Run)
}
