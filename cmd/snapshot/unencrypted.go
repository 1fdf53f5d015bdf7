package snapshot

import (
	"context"
	"errors"

	"github.com/dustin/go-humanize/english"
	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/cmd/internal/cmdutil"
	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/backup/hostbackups"
	"quorate.dev/quorate/pkg/cluster/encryption"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/rollout/rotation"
)

func pruneUnencrypted(c *cli.Context, b *hostbackups.Stores) error {
	if c.IsSet("etcd-snapshot-name") {
		return errors.New("--unencrypted deletes backups of every name; leave out --name")
	}
	status, err := cmdutil.Ask(c, rotation.GetEncryption, serverapi.None{})
	if err != nil {
		return err
	}
	if status.Recorded.Stage != encryption.Done {
		return errors.New("a new backup could still hold Secrets in the clear, so nothing was deleted; `quorate status` and `quorate secrets-encrypt status` say why")
	}
	return each(c, b, func(w backup.Writer) error {
		deleted, err := w.DeleteReadable(c.Context, status.Recorded.ReadableBefore(), func(ctx context.Context) (backup.Image, error) { return capture(ctx, b) })
		if err == nil {
			cmdutil.Say(c, "Deleted %s and %s in %s",
				english.Plural(len(deleted.Snapshots), "snapshot", ""), english.Plural(len(deleted.Deltas), "delta", ""), w.Store.URL(""))
		}
		return err
	})
}
