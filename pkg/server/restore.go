package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/failpoint"
	"quorate.dev/quorate/pkg/progress"
	"quorate.dev/quorate/pkg/release"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/token"
	"quorate.dev/quorate/pkg/version"
)

// restore makes a point of the backups a cluster of one on this host. Until it
// has been rebuilt and its secrets opened, only files without a name are written.
func (s *server) restore(ctx context.Context, out io.Writer, claim *datadir.Claim) error {
	own, err := loadIdentity(s.dir)
	if errors.Is(err, errNoIdentity) || datadir.Exists(s.dir.Restoring()) {
		own = nil
	} else if err != nil {
		return err
	}
	tok, err := s.restoreToken(own)
	if err != nil {
		return err
	}
	bar := progress.New(os.Stderr, "Restoring")
	found, err := backup.Find(ctx, backup.Request{
		Restore: s.cfg.Restore, Settings: s.cfg.Backup, Lineage: backup.Lineage(tok.CAHash), Scratch: s.dir.DB(), Progress: bar.Set,
	})
	if bar.Close(); err != nil {
		return fmt.Errorf("%w; nothing was changed", err)
	}
	defer found.Close()
	sealed, err := cluster.OpenSecrets(found.Path(), tok)
	if err != nil {
		return fmt.Errorf("%w; nothing was changed", err)
	}
	for _, skipped := range found.Skipped {
		_, _ = fmt.Fprintf(out, "Warning: %v; other files took its place.\n", skipped)
	}

	next := &identity{dir: s.dir, state: state{Node: s.cfg.Name, Settings: sealed.Settings}, authorities: sealed.Secrets.Authorities}
	if err := next.check(s.cfg); err != nil {
		return err
	}
	var known serverapi.Standing
	same := own != nil && own.lineage() == next.lineage()
	if same {
		if err := own.check(s.cfg); err != nil {
			return err
		}
		if known, err = s.lastStanding(ctx); err != nil {
			return err
		}
	}
	if err := release.Check(sealed.Reached, release.Own()); err != nil && release.Older(version.Quorate, sealed.Reached.Quorate) {
		return fmt.Errorf("this binary is too old for the backup: %w", err)
	}
	known.Epoch = max(known.Epoch, found.LastEpoch(next.lineage()), sealed.Epoch)
	_, _ = fmt.Fprintf(out, "Restored %d keys, as of %s.\n", found.Keys, found.Point)
	if same { // it takes the tokens from etcd when it starts
		// The versions that the present data needs go with it.
		if err := s.refound(out, own, known, found.Path(), found.Revision); err != nil {
			return err
		}
		return datadir.Remove(s.dir.Versions())
	}
	return s.become(out, claim, func() error {
		if err := next.adopt(sealed.Secrets); err != nil {
			return err
		}
		failpoint.Reach("restore-keys")
		return s.refound(out, next, known, found.Path(), found.Revision)
	})
}

// restoreToken returns --token, or else the data dir's.
func (s *server) restoreToken(own *identity) (token.Token, error) {
	given := s.cfg.Token
	if given == "" && own == nil {
		return token.Token{}, errors.New("a restore on a new host needs the cluster's token; give --token or --token-file, from server/token of one of its servers")
	}
	tok, err := token.Parse(given, token.Server)
	// A flag from before a rotation is still good for the backups from before it, and so is tried as it is.
	if own != nil && (given == "" || (err == nil && tok.CAHash == "" && own.tokens.Get().Knows(serverapi.ServerToken, tok.Password))) {
		tok.CAHash, tok.Password, err = token.HashCA(own.authorities.ServerCA()), cmp.Or(tok.Password, own.tokens.Get().Passwords[serverapi.ServerToken]), nil
	}
	return tok, err
}

// become clears the data dir of its identity, and has finish give it
// another. In between it is marked, so that after a crash no server starts on it.
func (s *server) become(out io.Writer, claim *datadir.Claim, finish func() error) error {
	if err := claim.Create(); err != nil {
		return err
	}
	if err := datadir.WriteFile(s.dir.Restoring(), nil, 0o600); err != nil {
		return err
	}
	failpoint.Reach("restore-marked")
	if aside, err := s.dir.MoveIdentityAside(time.Now()); err != nil {
		return err
	} else if aside != "" {
		_, _ = fmt.Fprintf(out, "The keys and tokens that this data dir had are in %s.\n", aside)
	}
	if err := finish(); err != nil {
		return err
	}
	return datadir.Remove(s.dir.Restoring())
}

func (id *identity) lineage() string { return backup.Lineage(token.HashCA(id.authorities.ServerCA())) }
