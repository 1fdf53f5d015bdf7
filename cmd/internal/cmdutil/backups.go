package cmdutil

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/pkg/backup/hostbackups"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/reserve"
	"quorate.dev/quorate/pkg/pki/token"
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
func OpenBackups(c *cli.Context) (*hostbackups.Stores, error) {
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
	return hostbackups.Open(dir, given)
}

// ScratchDir returns a folder in which a database can be rebuilt without taking etcd's room. Call done once it has been.
func ScratchDir(b *hostbackups.Stores) (dir string, done func(), err error) {
	for _, dir := range []string{b.Writers[0].Scratch, cmp.Or(os.Getenv("TMPDIR"), b.Writers[0].Scratch)} {
		if err = reserve.CheckCopies(b.Dir, dir, reserve.ReplayCopies); err == nil {
			return dir, reserve.Borrow(b.Dir), nil
		}
	}
	return "", nil, fmt.Errorf("%w, or set TMPDIR to a folder on another", err)
}

// Target reads a flag that names a point in time. It returns the zero value if the flag was not given.
func Target(c *cli.Context, flag string) (target config.Target, err error) {
	if !c.IsSet(flag) {
		return target, nil
	}
	if target, err = config.ParseTarget(c.String(flag), time.Now()); err != nil {
		return target, fmt.Errorf("--%s: %w", flag, err)
	}
	return target, nil
}

// TokenFlag is --token, for a server token that opens backups.
func TokenFlag(usage string) cli.Flag {
	return &cli.StringFlag{Name: "token", Aliases: []string{"t"}, EnvVars: []string{"QUORATE_TOKEN", "K3S_TOKEN"}, Usage: usage}
}

// Token reads TokenFlag. It returns the zero value if there is none.
func Token(c *cli.Context) (token.Token, error) {
	if c.String("token") == "" {
		return token.Token{}, nil
	}
	return token.Parse(c.String("token"), token.Server)
}
