// Package root is quorate's command line: the list of commands, and how their errors are shown.
package root

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/urfave/cli/v2"
	"google.golang.org/grpc/grpclog"

	"quorate.dev/quorate/cmd/agent"
	"quorate.dev/quorate/cmd/certificate"
	"quorate.dev/quorate/cmd/checkconfig"
	"quorate.dev/quorate/cmd/completion"
	"quorate.dev/quorate/cmd/copycluster"
	"quorate.dev/quorate/cmd/history"
	"quorate.dev/quorate/cmd/member"
	"quorate.dev/quorate/cmd/migrate"
	"quorate.dev/quorate/cmd/secretsencrypt"
	"quorate.dev/quorate/cmd/server"
	"quorate.dev/quorate/cmd/snapshot"
	"quorate.dev/quorate/cmd/status"
	"quorate.dev/quorate/cmd/takeover"
	"quorate.dev/quorate/cmd/token"
	"quorate.dev/quorate/cmd/volume"
	"quorate.dev/quorate/cmd/witness"
	"quorate.dev/quorate/pkg/backup/drill"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/base/version"
)

// Run runs the command that args name and returns the exit code. args is like
// os.Args: it starts with the program's name. installer is the text of install.sh.
func Run(args []string, installer string) int {
	// Commands report a member that does not answer in their own words. Servers and agents set up their own logging.
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, io.Discard))
	app := newApp(os.Stdout, installer)
	return report(os.Stderr, app.Run(flagsFirst(app.Commands, args)))
}

func newApp(stdout io.Writer, installer string) *cli.App {
	app := &cli.App{
		Name:     "quorate",
		HelpName: "quorate",
		Usage:    "Kubernetes in one binary, with an embedded etcd that looks after itself",
		Writer:   stdout,
		Commands: []*cli.Command{
			server.Command(),
			agent.Command(),
			witness.Command(),
			status.Command(),
			member.Command(),
			snapshot.Command(),
			history.Command(),
			volume.Command(),
			migrate.Command(),
			copycluster.Command(),
			takeover.Command(installer),
			certificate.Command(),
			token.Command(),
			secretsencrypt.Command(),
			checkconfig.Command(),
			checkCommand(),
			{Name: drill.Command, Hidden: true, Action: func(c *cli.Context) error { return drill.Child(c.Context, os.Stdin, c.App.Writer) }},
			server.CheckCommand(),
			listed("kubectl", "Run kubectl with this host's credentials"),
			listed("etcdctl", "Run etcdctl with this host's credentials"),
			listed("ctr", "Run ctr against this host's containerd"),
			listed("crictl", "Run crictl against this host's container runtime"),
			{Name: "version", Usage: "Print the versions of quorate, Kubernetes and etcd", Action: printVersion},
		},
		// The library's own version flag can only be changed through a global.
		Flags:        []cli.Flag{&cli.BoolFlag{Name: "version", Aliases: []string{"v"}, Usage: "print the versions", DisableDefaultText: true}},
		Action:       withoutCommand,
		OnUsageError: usageError,
		// By default the library prints the error and exits by itself.
		ExitErrHandler: func(*cli.Context, error) {},
	}
	app.Commands = append(app.Commands, completion.Commands()...)
	finish(app.Commands)
	return app
}

// finish gives every command the same errors.
func finish(commands []*cli.Command) {
	for _, c := range commands {
		c.OnUsageError = usageError
		// Otherwise a Node called "help" could not be named.
		c.HideHelpCommand = true
		if len(c.Subcommands) > 0 {
			c.Action = func(c *cli.Context) error {
				if c.Args().Present() {
					return unknownCommand(c)
				}
				return cli.ShowSubcommandHelp(c)
			}
			finish(c.Subcommands)
		}
	}
}

// listed is the help entry of an upstream program, which main starts before it calls Run.
func listed(name, usage string) *cli.Command {
	return &cli.Command{Name: name, Usage: usage, SkipFlagParsing: true, HideHelp: true, Action: func(*cli.Context) error {
		return fmt.Errorf("%[1]s must be the first argument; run `quorate %[1]s ...`", name)
	}}
}

func withoutCommand(c *cli.Context) error {
	if c.Bool("version") {
		return printVersion(c)
	}
	if !c.Args().Present() {
		return cli.ShowAppHelp(c)
	}
	return unknownCommand(c)
}

func printVersion(c *cli.Context) error {
	if c.Args().Present() {
		return errors.New("version takes no arguments; run `quorate version`")
	}
	_, err := fmt.Fprintf(c.App.Writer, "quorate %s\nKubernetes %s\netcd %s\n", version.Quorate, version.Kubernetes(), version.Etcd())
	if dir, running := upgradedTo(); running != "" && err == nil {
		_, err = fmt.Fprintf(c.App.Writer, "\nThat is the installed binary. The server in %s has been upgraded, and runs release %s.\n", dir, running)
	}
	return err
}

// upgradedTo returns the release that this host's server runs in place of this binary, if any.
func upgradedTo() (dir, running string) {
	dir, err := config.DataDir("")
	if err != nil {
		return "", ""
	}
	if state, err := (release.Store{Dir: datadir.Dir(dir)}).State(); err == nil && release.Older(version.Quorate, state.Current) {
		running = state.Current
	}
	return dir, running
}

func usageError(c *cli.Context, err error, isSubcommand bool) error {
	if isSubcommand {
		return fmt.Errorf("%w; see `%s --help`", err, c.Command.HelpName)
	}
	return fmt.Errorf("%w; flags go after the command, see `quorate --help`", err)
}

// report prints a line for each problem in err, and returns the exit code. A [cli.ExitCoder]
// chooses the code, and prints nothing if its message is empty.
func report(stderr io.Writer, err error) int {
	if err == nil {
		return 0
	}
	var problems config.Problems
	problems.Add(err)
	for _, problem := range problems {
		if message := strings.TrimSpace(problem.Error()); message != "" {
			_, _ = fmt.Fprintf(stderr, "%squorate: %s\n", logging.ErrorPrefix(), strings.ReplaceAll(message, "\n", "; "))
		}
	}
	// A child killed by a signal has the code -1.
	if coder, ok := errors.AsType[cli.ExitCoder](err); ok && coder.ExitCode() >= 0 {
		return coder.ExitCode()
	}
	return 1
}
