package cmdutil

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/pkg/config"
	"quorate.dev/quorate/pkg/operator"
)

// shortNames are K3s's for etcd-snapshot, beyond those that only drop "etcd-".
var shortNames = map[string][]string{
	"etcd-snapshot-name": {"name"}, "etcd-snapshot-dir": {"dir"}, "etcd-snapshot-identity": {"identity"},
}

// timing matches the settings that only a running server has a use for.
var timing = regexp.MustCompile(`disable|cron|period|interval`)

// BackupFlags returns those of a category of the server's, for commands that work on its stores.
func BackupFlags(category string) (flags []cli.Flag) {
	const heading = "As the server has them, unless given"
	for _, f := range config.FlagsOf("server") {
		aliases := append([]string{strings.TrimPrefix(f.Name, "etcd-")}, shortNames[f.Name]...)
		switch {
		case f.Category != category || timing.MatchString(f.Name):
		case f.Arg == "":
			flags = append(flags, &cli.BoolFlag{Name: f.Name, Aliases: aliases, Usage: f.Help, Category: heading, DisableDefaultText: true})
		default:
			flags = append(flags, &cli.StringFlag{Name: f.Name, Aliases: aliases, Usage: "`" + f.Arg + "`: " + f.Help, Category: heading})
		}
	}
	return flags
}

// OpenBackups returns the stores of the command's data dir, with its BackupFlags applied.
func OpenBackups(c *cli.Context) (*operator.Backups, error) {
	dir, err := DataDir(c)
	if err != nil {
		return nil, err
	}
	given := map[string][]string{}
	for _, f := range slices.Concat(BackupFlags("Backups"), BackupFlags("S3")) {
		if name := f.Names()[0]; c.IsSet(name) && name != "etcd-snapshot-name" {
			given[name] = []string{fmt.Sprint(c.Value(name))}
		}
	}
	return operator.OpenBackups(dir, given)
}
