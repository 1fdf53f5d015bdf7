// Package snapshot is the command `quorate etcd-snapshot`.
//
// It works on the stores directly, with the settings that this host's server
// recorded, so that all but save works with the cluster down.
package snapshot

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/cmd/internal/cmdutil"
	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/backup/hostbackups"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/reserve"
	"quorate.dev/quorate/pkg/base/term"
)

// Command returns `quorate etcd-snapshot`.
func Command() *cli.Command {
	return &cli.Command{
		Name:  "etcd-snapshot",
		Usage: "Save, list, check and tidy backups",
		Subcommands: []*cli.Command{
			{Name: "save", Usage: "Take a snapshot now", Flags: flags(), Before: cmdutil.NoArgs, Action: withStores(save)},
			{
				Name: "ls", Aliases: []string{"list", "l"}, Usage: "List the snapshots, and the spans of time that can be restored",
				Flags: flags(cmdutil.OutputFlag()), Before: cmdutil.NoArgs, Action: withStores(list),
			},
			{Name: "delete", Usage: "Delete snapshots", ArgsUsage: "NAME...", Flags: flags(), Action: withStores(remove)},
			{
				Name: "prune", Usage: "Delete all but the newest snapshots of one --name (on-demand)",
				Flags:  flags(&cli.BoolFlag{Name: "unencrypted", Usage: "instead, delete all backups from before Secrets were encrypted"}),
				Before: cmdutil.NoArgs, Action: withStores(prune),
			},
			{
				Name: "compact", Usage: "Fold the newest snapshot and its deltas into another, and merge small deltas",
				Flags: flags(), Before: cmdutil.NoArgs, Action: withStores(compact),
			},
			{
				Name: "verify", Usage: "Rehearse a restore, and change nothing", ArgsUsage: "[SNAPSHOT|FOLDER|s3://BUCKET/FOLDER]",
				Flags: flags(cmdutil.OutputFlag(),
					&cli.StringFlag{Name: "to", Aliases: []string{"cluster-reset-restore-to"}, Usage: "the `TIME|REVISION` to reach (default: the latest)"},
					cmdutil.TokenFlag("check that `TOKEN` opens it (default: the data dir's)"),
				),
				Action: withStores(verify),
			},
		},
	}
}

func flags(more ...cli.Flag) []cli.Flag {
	return slices.Concat([]cli.Flag{cmdutil.DataDirFlag()}, more, cmdutil.BackupFlags("Backups"), cmdutil.BackupFlags("S3"))
}

func withStores(action func(*cli.Context, *hostbackups.Stores) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		backups, err := cmdutil.OpenBackups(c)
		if err != nil {
			return err
		}
		for i := range backups.Writers {
			backups.Writers[i].DataDir = backups.Dir
		}
		// An s3:// URL uses the settings whether S3 is on or not.
		if warning := backups.Settings.S3.Warning; warning != "" && !strings.HasPrefix(c.Args().First(), "s3://") {
			term.Warn(warning)
		}
		return action(c, backups)
	}
}

// each goes on to the next store after a failure: that is when it matters most.
func each(c *cli.Context, b *hostbackups.Stores, do func(backup.Writer) error) (err error) {
	defer b.Announce(c.Context)
	for _, w := range b.Writers {
		err = errors.Join(err, do(w))
	}
	return err
}

func baseName(c *cli.Context) (string, error) {
	return config.ParseSnapshotName(cmp.Or(c.String("etcd-snapshot-name"), "on-demand"))
}

func capture(ctx context.Context, b *hostbackups.Stores) (backup.Image, error) {
	if err := reserve.CheckCopies(b.Dir, b.Dir.DB(), 1); err != nil {
		return backup.Image{}, err
	}
	return b.Capture(ctx)
}

func save(c *cli.Context, b *hostbackups.Stores) error {
	name, err := baseName(c)
	if err != nil {
		return err
	}
	image, err := capture(c.Context, b)
	if err != nil {
		return err
	}
	defer image.Close()
	return each(c, b, func(w backup.Writer) error {
		s, err := w.Save(c.Context, image, name, backup.OnDemand, 0)
		if err == nil {
			cmdutil.Say(c, "Snapshot %s saved, at revision %d: %s", s.Name, s.Revision, w.Store.URL(s.Name))
		}
		return err
	})
}

// deleteIf deletes the snapshots that pick chooses from each store's.
func deleteIf(c *cli.Context, b *hostbackups.Stores, pick func(backup.Writer, []backup.Snapshot) []backup.Snapshot) error {
	return each(c, b, func(w backup.Writer) error {
		catalog, err := backup.ReadCatalog(c.Context, w.Store)
		if err != nil {
			return err
		}
		for _, s := range pick(w, catalog.Snapshots) {
			if err := w.Delete(c.Context, s); err != nil {
				return err
			}
			cmdutil.Say(c, "Deleted %s", w.Store.URL(s.Name))
		}
		return nil
	})
}

func remove(c *cli.Context, b *hostbackups.Stores) error {
	if !c.Args().Present() {
		return errors.New("name the snapshots to delete; `quorate etcd-snapshot ls` lists them")
	}
	found := map[string]bool{}
	err := deleteIf(c, b, func(_ backup.Writer, all []backup.Snapshot) []backup.Snapshot {
		return slices.DeleteFunc(all, func(s backup.Snapshot) bool {
			found[s.Name] = true
			return !slices.Contains(c.Args().Slice(), s.Name)
		})
	})
	for _, name := range c.Args().Slice() {
		if !found[name] && err == nil {
			cmdutil.Say(c, "Warning: there is no snapshot %q", name)
		}
	}
	return err
}

func prune(c *cli.Context, b *hostbackups.Stores) error {
	if c.Bool("unencrypted") {
		return pruneUnencrypted(c, b)
	}
	name, err := baseName(c)
	if err != nil {
		return err
	}
	return deleteIf(c, b, func(w backup.Writer, all []backup.Snapshot) []backup.Snapshot { return w.Surplus(all, name) })
}

func compact(c *cli.Context, b *hostbackups.Stores) error {
	if err := b.RequireCluster(); err != nil {
		return err
	}
	return each(c, b, func(w backup.Writer) error {
		done, err := w.Compact(c.Context, true, func(ctx context.Context) (backup.Image, error) { return capture(ctx, b) })
		if done.Snapshot.Name != "" {
			cmdutil.Say(c, "Saved %s, at revision %d", w.Store.URL(done.Snapshot.Name), done.Snapshot.Revision)
		}
		if err == nil {
			cmdutil.Say(c, "Merged %d deltas into %d in %s", done.Merged, done.Files, w.Store.URL(""))
		}
		return err
	})
}
