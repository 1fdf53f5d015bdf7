package cluster

import (
	"errors"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/etcd/offline"
	"quorate.dev/quorate/pkg/pki/token"
)

// Sealed is what Bootstrap.Secrets holds: all that a server needs beyond etcd's contents.
type Sealed struct {
	Secrets  model.Secrets `json:"secrets"`
	Settings config.Shared `json:"settings"`
	// Epoch and Reached are not sealed; Contents.Open reads them from the same database.
	Epoch   uint64           `json:"-"`
	Reached release.Versions `json:"-"`
}

// Seal returns the record that holds the secrets in etcd.
func (s Sealed) Seal() (b Bootstrap, err error) {
	tokens := s.Secrets.Tokens
	b.Generation, b.Serial, b.Envelope = tokens.Generation, s.Secrets.Ring.Serial, s.Secrets.Ring.Envelope
	if b.Tokens, err = token.SealJSON(s.Secrets.SealKeys()[0], tokens); err != nil {
		return b, err
	}
	b.Secrets, err = token.SealJSON(tokens.Passwords[model.ServerToken], s)
	return b, err
}

// Holds reports whether the record is that of these secrets.
func (b Bootstrap) Holds(s model.Secrets) bool {
	return b.Generation == s.Tokens.Generation && b.Serial == s.Ring.Serial
}

// OpenTokens unseals the tokens with a seal key, which every server has and no rotation of a token changes.
func (b Bootstrap) OpenTokens(sealKey []byte) (model.Tokens, error) {
	return token.UnsealJSON[model.Tokens](string(sealKey), b.Tokens)
}

// ErrWrongToken means that a database's secrets were sealed with another token.
var ErrWrongToken = errors.New("the token does not open this backup; give --token the server token that its cluster had at the time")

// Contents is what a database says of its cluster.
type Contents struct {
	// Roster has the servers and the epoch, and no members.
	Roster    model.Roster
	Bootstrap Bootstrap
}

// ContentsOf reads a database that no member has open.
func ContentsOf(db *offline.DB) (c Contents, err error) {
	if c.Roster, err = RosterIn(db); err != nil {
		return c, err
	}
	if c.Roster.Epoch, err = EpochRecord.Read(db); err != nil {
		return c, err
	}
	c.Bootstrap, err = BootstrapRecord.Read(db)
	return c, err
}

// Open unseals the secrets.
func (c Contents) Open(tok token.Token) (sealed Sealed, err error) {
	if c.Bootstrap.Secrets == nil {
		return sealed, errors.New("the backup holds no quorate cluster, or one in its first moments; quorate restores only its own")
	}
	sealed, err = token.UnsealJSON[Sealed](tok.Password, c.Bootstrap.Secrets)
	if errors.Is(err, token.ErrWrongToken) || (err == nil && !sealed.Secrets.Matches(tok)) {
		return sealed, ErrWrongToken
	} else if err != nil {
		return sealed, err
	}
	sealed.Reached, sealed.Epoch = c.Roster.Reached(), c.Roster.Epoch
	return sealed, sealed.Secrets.Validate()
}

// OpenWithSealKeys is Open for a caller that may not know the token of the time.
func (c Contents) OpenWithSealKeys(keys []string) (Sealed, error) {
	for _, key := range keys {
		if tokens, err := c.Bootstrap.OpenTokens([]byte(key)); err == nil {
			return c.Open(token.Token{Password: tokens.Passwords[model.ServerToken]})
		}
	}
	return Sealed{}, ErrWrongToken
}

// RosterIn returns the servers in a database that no member has open.
func RosterIn(db *offline.DB) (s model.Roster, err error) {
	ledger, err := LedgerRecord.Read(db)
	if s.ClusterID = ledger.Cluster; err != nil {
		return s, err
	}
	rows, err := Servers.Read(db)
	s.Servers = serverList(rows, ledger)
	return s, err
}
