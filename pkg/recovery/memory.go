package recovery

import (
	"cmp"
	"slices"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/pki/token"
	"quorate.dev/quorate/pkg/recovery/resetplan"
)

// A memory is whatever can still be read of one identity that a data dir has had. Any part may be missing.
type memory struct {
	state.Contents
	fingerprint string
	// keyring is nil unless the keys have been rotated, or are an operator's own.
	keyring  *pki.Authorities
	sealKeys []string
	// password is the one in server/token.
	password string
}

// memories holds the present identity, and then those that were moved aside, the newest first.
// A restore that was interrupted has left all that it knew among them.
type memories []memory

func recall(dir datadir.Dir) (all memories) {
	for _, files := range state.Identities(dir) {
		all = append(all, readMemory(dir, files))
	}
	return all
}

// readMemory passes over what is damaged.
func readMemory(dir datadir.Dir, files state.Former) (m memory) {
	text := func(path string) []byte {
		data, _ := files.Read(path)
		return data
	}
	tok, _ := token.Parse(string(text(dir.Token())), token.Server)
	if tok.CAHash != "" {
		m.password = tok.Password
	}
	m.fingerprint, m.sealKeys = identity.FingerprintIn(dir, files), []string{string(text(dir.CA(datadir.EtcdPeerCA).Key))}
	if a, err := pki.ParseKeyring(text(dir.Keyring())); err == nil {
		m.keyring, m.sealKeys = a, a.SealKeys()
	}
	m.Contents, _ = state.OpenOn(dir, files).Read()
	return m
}

func (all memories) history(stored []model.Roster, settles bool) resetplan.History {
	var remembered []state.Contents
	for _, m := range all {
		remembered = append(remembered, m.Contents)
	}
	return resetplan.NewHistory(remembered, stored, settles)
}

// of returns the memories of one cluster, and those that do not say which cluster they are of.
func (all memories) of(fingerprint string) memories {
	return slices.DeleteFunc(slices.Clone(all), func(m memory) bool { return m.fingerprint != "" && m.fingerprint != fingerprint })
}

// fingerprint returns that of the data dir's latest cluster, or "".
func (all memories) fingerprint() (latest string) {
	for _, m := range all {
		latest = cmp.Or(latest, m.fingerprint)
	}
	return latest
}

// newest returns a backup's secrets with the rotations that the data dir has seen since.
func (all memories) newest(s model.Secrets) model.Secrets {
	for _, m := range all {
		before := s.SealKeys()[0]
		if m.keyring != nil && m.keyring.Ring.Serial > s.Ring.Serial {
			s.Authorities = *m.keyring
		}
		s.Tokens = identity.MergeTokens(s.Tokens, m.Tokens)
		if m.password != "" && len(m.Tokens.Passwords) == 0 && !s.Tokens.Knows(model.ServerToken, m.password) {
			s.Tokens = s.Tokens.Rotated(model.Password{Access: model.ServerToken, Text: m.password})
		} else if s.SealKeys()[0] != before && m.password == "" && len(m.Tokens.Passwords) == 0 {
			s.Tokens = identity.AllRotated(s.Tokens) // the new tokens are lost, and the old must not open the new keys
		}
	}
	return s
}

func (all memories) hasTokens() bool {
	return slices.ContainsFunc(all, func(m memory) bool { return len(m.Tokens.Passwords) > 0 })
}

// encrypts reports whether the cluster encrypted Secrets when the data dir last knew it.
func (all memories) encrypts() bool {
	last := slices.IndexFunc(all, func(m memory) bool { return m.Node != "" })
	return last >= 0 && all[last].Settings.SecretsEncryption
}
