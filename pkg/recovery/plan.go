package recovery

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/term"
)

// A plan is what a restore is about to do.
type plan struct {
	request  config.Restore
	point    backup.Point
	skipped  []error
	suspects []string
	source   source
	// replacesData is set if the data dir has a member's, and remembersTokens if it has the cluster's tokens.
	replacesData, remembersTokens bool
}

// minutesLimit is the highest revision that could have been meant as a number of minutes.
const minutesLimit = 10_000

// refusal says why the restore must not go ahead unasked, if it must not.
func (p plan) refusal() error {
	switch {
	case p.request.AcceptLoss:
	case p.bringsBackOldCAs():
		return errors.New("the CAs were rotated after that point, and this token would bring back the old ones, which may have leaked; nothing was changed; " +
			"give the token from after the rotation, or if that is lost, add --cluster-reset-accept-loss and then rotate the CAs again")
	case len(p.suspects) > 0:
		return fmt.Errorf("that point rests on %s; nothing was changed; restore from another server's backups or an earlier point, "+
			"or add --cluster-reset-accept-loss", describeSuspects(p.suspects))
	}
	return nil
}

func (p plan) bringsBackOldCAs() bool {
	return !p.request.Copy && p.source.rotatedLater && p.source.newest.Ring.Serial == p.source.sealed.Secrets.Ring.Serial
}

func (p plan) describe(now time.Time) (lines []string) {
	add := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	add("About to restore %s, which is %s.", p.point, humanize.RelTime(p.point.Time, now, "ago", "ahead of this host's clock"))
	if n := p.request.To.Revision; n != 0 && n <= minutesLimit {
		add("A number alone is a revision. For %[1]d minutes ago, give --cluster-reset-restore-to %[1]dm.", n)
	}
	fate := "This drops"
	if p.request.Copy {
		fate = "The copy lacks"
	}
	switch later := p.source.later; {
	case later != nil:
		add("%s all that came later. The backups go on for %s, to %s, and %d keys were written in that time.",
			fate, later.Time.Sub(p.point.Time).Round(time.Second), later.Point, later.changed)
	case p.source.laterErr != nil:
		add("%s all that came later. The later backups cannot be read: %v.", fate, p.source.laterErr)
	default:
		add("%s whatever the cluster accepted later. This store holds nothing newer.", fate)
	}
	if p.replacesData {
		add("This server's present data will be moved aside.")
	}
	for _, skipped := range p.skipped {
		add("Warning: %v; other files took its place.", skipped)
	}
	if len(p.suspects) > 0 {
		add("Warning: %s", SuspectWarning(p.suspects))
	}
	if !p.request.Copy {
		lines = append(lines, slices.Concat(p.describeKeys(), p.describeTokens())...)
	}
	return lines
}

// SuspectWarning says that a restore rests on files which a corrupt member may have written.
func SuspectWarning(files []string) string {
	return fmt.Sprintf("this rests on %s; use another server's backups if you can.", describeSuspects(files))
}

func describeSuspects(files []string) string {
	return fmt.Sprintf("%s, beginning with %s, from a time when the member that wrote it may have been corrupt", english.Plural(len(files), "file", ""), files[0])
}

func (p plan) describeTokens() (lines []string) {
	then := p.source.sealed.Secrets.Tokens
	for _, access := range slices.Sorted(maps.Keys(then.Passwords)) {
		if !p.source.newest.Tokens.Is(access, then.Passwords[access]) {
			lines = append(lines, fmt.Sprintf("The %s token was rotated after that point. The newer one stays in force, and the old one stays out.", access))
		}
	}
	if !p.remembersTokens {
		known := p.point
		if p.source.later != nil {
			known = p.source.later.Point
		}
		lines = append(lines, fmt.Sprintf("Warning: this host knows the tokens only up to %s. A token that was rotated out later "+
			"is valid again, until a server that saw the rotation rejoins. If you rotated one, run `quorate token rotate` again.", known))
	}
	return lines
}

func (p plan) describeKeys() (lines []string) {
	then, now := p.source.sealed.Secrets, p.source.newest
	if p.bringsBackOldCAs() {
		lines = append(lines, "Warning: the CAs were rotated after that point, and this token does not open the new ones. The old CAs and tokens "+
			"come back, and no host that has dropped them can rejoin. To keep the new ones, give the token from after the rotation.")
	}
	if string(then.Trusted(datadir.ServerCA)) != string(now.Trusted(datadir.ServerCA)) {
		lines = append(lines, "The CAs were rotated after that point. The rotation stays in force.")
	}
	if now.Ring.KeyName != then.Ring.KeyName {
		lines = append(lines, "The key for Secrets was rotated after that point. The cluster will rewrite them under the new key, and restart its servers for that.")
	}
	return lines
}

func (h *host) confirm(ctx context.Context) error {
	if term.GoAhead(ctx, h.terminal, h.out) {
		return nil
	}
	return errors.New("the restore was not confirmed; nothing was changed; to run it without the question, add </dev/null")
}
