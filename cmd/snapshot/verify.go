package snapshot

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/cmd/internal/cmdutil"
	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/backup/hostbackups"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/term"
	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/recovery"
)

type verdict struct {
	backup.Point
	Keys     int    `json:"keys"`
	Snapshot string `json:"snapshot"`
	Deltas   int    `json:"deltas"`
	// Suspects are the files that a corrupt member may have written.
	Suspects []string `json:"suspects,omitempty"`
	// TokenChecked is set if the given token, or this data dir's keys, open the backup.
	TokenChecked bool `json:"tokenChecked"`
}

func verify(c *cli.Context, b *hostbackups.Stores) (err error) {
	if c.NArg() > 1 {
		return errors.New("verify takes one snapshot, folder or s3:// URL")
	}
	q := backup.Request{Restore: config.Restore{Path: c.Args().First()}, Settings: b.Settings, Fingerprint: b.Writers[0].Timeline.Fingerprint}
	var done func()
	if q.Scratch, done, err = cmdutil.ScratchDir(b); err != nil {
		return err
	}
	defer done()
	if q.To, err = cmdutil.Target(c, "to"); err != nil {
		return err
	}
	tok, err := cmdutil.Token(c)
	if err != nil {
		return err
	}
	q.Fingerprint = cmp.Or(identity.FingerprintOf(tok, b.Dir), q.Fingerprint)

	bar := term.NewBar(os.Stderr, "Verifying")
	q.Progress = bar.Set
	found, err := backup.Find(c.Context, q)
	if bar.Close(); err != nil {
		return err
	}
	defer found.Close()
	v := verdict{Point: found.Point, Keys: found.Keys, Snapshot: found.Plan.Base.Name, Deltas: len(found.Plan.Deltas), Suspects: found.Suspects}
	if v.TokenChecked, err = recovery.CheckOpens(c.Context, b.Dir, found, tok); err != nil {
		return err
	}
	err = cmdutil.Print(c, v, func(io.Writer) {
		cmdutil.Say(c, "Reached %s with %d keys, from %s and %d deltas.", v.Point, v.Keys, v.Snapshot, v.Deltas)
		if len(v.Suspects) > 0 {
			cmdutil.Say(c, "Warning: %s", recovery.SuspectWarning(v.Suspects))
		}
		if !v.TokenChecked {
			cmdutil.Say(c, "A restore also needs the cluster's token; give --token to check it.")
		}
	})
	if len(found.Skipped) > 0 {
		err = fmt.Errorf("a restore works, as other files replace the damaged ones: %w; take a new snapshot", errors.Join(found.Skipped...))
	}
	return err
}
