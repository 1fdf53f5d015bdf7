// Package server is the command `quorate server`.
package server

import (
	"context"
	"errors"
	"os/signal"
	"syscall"

	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/pkg/config"
	"quorate.dev/quorate/pkg/server"
)

// Command returns `quorate server`, which runs until SIGTERM or SIGINT.
func Command() *cli.Command {
	return &cli.Command{
		Name:               "server",
		Usage:              "Run a server: an etcd member and the Kubernetes control plane",
		CustomHelpTemplate: help(config.FlagsOf("server")),
		// Package config reads the flags, so that they, the files and the
		// environment get the same checks and the same errors.
		SkipFlagParsing: true,
		HideHelp:        true,
		Action:          run,
	}
}

func run(c *cli.Context) error {
	cfg, err := config.LoadServer(c.Args().Slice(), config.ThisHost())
	if errors.Is(err, config.ErrHelp) {
		cli.HelpPrinter(c.App.Writer, c.Command.CustomHelpTemplate, c.Command)
		return nil
	}
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(c.Context, syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	// A second signal then ends the process without waiting for the drain.
	context.AfterFunc(ctx, stop)
	return server.Run(ctx, cfg)
}
