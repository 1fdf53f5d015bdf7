package recovery

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/pki/keyring"
	"quorate.dev/quorate/pkg/pki/token"
)

// unseal opens the source's records, and decides which secrets are in force after a restore. named is the
// fingerprint in the backup's name, if any, and latest returns the store's last point of a cluster.
func (s *source) unseal(given token.Token, remembered memories, named string, now time.Time, latest func(fingerprint string) (*later, error)) (err error) {
	k := remembered.keys(given)
	s.sealed, err = k.open(s.records)
	if err != nil && !errors.Is(err, cluster.ErrWrongToken) {
		return err
	}
	fingerprint := cmp.Or(named, pki.Fingerprint(given.CAHash), remembered.fingerprint())
	if err == nil {
		fingerprint = s.fingerprint()
	}
	s.later, s.laterErr = latest(fingerprint)
	if err != nil && s.later != nil { // the token may be from after a rotation
		if newer, laterErr := k.open(s.later.records); laterErr == nil {
			s.sealed, err = keys{sealKeys: newer.Secrets.SealKeys()}.open(s.records)
		}
	}
	if err != nil {
		return err
	}

	if err := s.takeLater(k); err != nil {
		return err
	}
	s.newest = remembered.of(s.fingerprint()).newest(s.newest)
	s.newest.Authorities = keyring.Reading(s.newest.Authorities, s.sealed.Secrets.SecretsKeys(), now)
	// Going back to a time before Secrets were encrypted does not turn that off.
	encrypts := &s.sealed.Settings.SecretsEncryption
	*encrypts = *encrypts || (s.later != nil && s.later.encryption.Encrypts(false)) || remembered.of(s.fingerprint()).encrypts()
	return s.checkGiven(given)
}

// takeLater sets the newest secrets that the store knows.
func (s *source) takeLater(k keys) error {
	if s.newest = s.sealed.Secrets; s.later == nil || s.later.Bootstrap.Holds(s.newest) {
		return nil
	}
	newer, err := s.later.OpenWithSealKeys(s.newest.SealKeys())
	if errors.Is(err, cluster.ErrWrongToken) {
		newer, err = k.open(s.later.records)
	}
	switch {
	case err == nil:
		s.newest = identity.Newest(s.newest, newer.Secrets)
	case errors.Is(err, cluster.ErrWrongToken) && s.later.Bootstrap.Serial > s.newest.Ring.Serial:
		s.rotatedLater = true
	default:
		return fmt.Errorf("the later backups in this store are not those of the same cluster: %w", err)
	}
	return nil
}

// checkGiven refuses a token that the restored server would refuse at its start.
func (s source) checkGiven(given token.Token) error {
	if given.Password == "" {
		return nil
	}
	if tokens := s.newest.Tokens; tokens.Was(given.Password) || (s.newest.Matches(given) && tokens.Is(model.ServerToken, given.Password)) {
		return nil
	}
	return errors.New("the token does not open this backup, though this data dir's own keys do; correct --token, or leave it out")
}

// An importVerdict says whether a bundle may go into a data dir.
type importVerdict int

const (
	mayImport importVerdict = iota
	importedAlready
	dirInUse
)

// judgeImport decides for an export. hasData is set if a member or an agent has left files in the data dir.
func judgeImport(stored state.Contents, export string, hasData bool) importVerdict {
	switch {
	case stored.Restoring: // what is there is from an import that was interrupted
		return mayImport
	case stored.Peers.Origin == export:
		return importedAlready
	case stored.Established || hasData:
		return dirInUse
	}
	return mayImport
}
