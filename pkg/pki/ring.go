package pki

import (
	"bytes"
	"cmp"
	"encoding/pem"
	"slices"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/pki/token"
)

// Signers are the keys that a CA rotation replaces.
type Signers struct {
	// CAs holds each CA's certificate, followed by those that signed it.
	CAs               map[datadir.CAName]Pair `json:"cas"`
	ServiceAccountKey []byte                  `json:"serviceAccountKey"`
}

// A SecretsKey encrypts Secrets. Each Secret in etcd names its key.
type SecretsKey struct {
	Name   string `json:"name"`
	Secret []byte `json:"secret"`
}

// CAPhase is how far a rotation of the CAs has come. It is empty while there is none.
type CAPhase string

// The phases of a rotation, in their order, and then those of an abort.
const (
	Trusting CAPhase = "Trusting"
	Issuing  CAPhase = "Issuing"
	// Issued lasts until the operator finishes or aborts the rotation.
	Issued     CAPhase = "Issued"
	Dropping   CAPhase = "Dropping"
	Reverting  CAPhase = "Reverting"
	Discarding CAPhase = "Discarding"
)

// Busy reports whether hosts are on their way to the phase, and the next follows by itself.
func (p CAPhase) Busy() bool { return p != "" && p != Issued }

// KeyPhase is how far a rotation of the key for Secrets has come. It is empty while there is none.
type KeyPhase string

// The phases, in their order.
const (
	AddingKey    KeyPhase = "AddingKey"
	Reencrypting KeyPhase = "Reencrypting"
	DroppingKey  KeyPhase = "DroppingKey"
)

// Ring is all that rotations add to a cluster's keys. It is the zero value until the first.
type Ring struct {
	// Serial rises with every change. It follows the clock, so that it also orders the changes on two sides of a restore.
	Serial int64 `json:"serial,omitempty"`

	CAPhase CAPhase `json:"caPhase,omitempty"`
	// Spare is trusted and signs nothing: first the new keys, and later the old.
	Spare Signers `json:"spare,omitzero"`
	// Cross holds each new CA signed by the old, for clients that know only the old.
	Cross map[datadir.CAName][]byte `json:"cross,omitempty"`
	// IssuedAt is when the last host began to use the new CAs, in Unix time.
	IssuedAt int64 `json:"issuedAt,omitempty"`
	// Without names the Nodes that the rotation does not wait for.
	Without []string `json:"without,omitempty"`
	// CAHashes are those of every server CA that the cluster has had, from the first on.
	CAHashes []string `json:"caHashes,omitempty"`
	// UsedKeys are digests of the public keys of every CA and service account key that it has had, or has begun a rotation to.
	UsedKeys []string `json:"usedKeys,omitempty"`
	// SealKeys have sealed the tokens in etcd, the newest first. Each CA rotation adds one.
	SealKeys []string `json:"sealKeys,omitempty"`
	// Envelope is the newest of them, encrypted to each server that the rotation began with.
	Envelope []byte `json:"envelope,omitempty"`

	KeyPhase KeyPhase `json:"keyPhase,omitempty"`
	// KeyName is that of Authorities.EncryptionKey, or empty for the cluster's first.
	KeyName string `json:"keyName,omitempty"`
	// SpareKeys decrypt Secrets, and encrypt none. FormerKeys are needed only for backups.
	SpareKeys  []SecretsKey `json:"spareKeys,omitempty"`
	FormerKeys []SecretsKey `json:"formerKeys,omitempty"`
}

// Resting reports whether no rotation has work to do.
func (r Ring) Resting() bool { return r.KeyPhase == "" && !r.CAPhase.Busy() }

// Signers returns the keys that sign.
func (a *Authorities) Signers() Signers { return Signers{a.CAs, a.ServiceAccountKey} }

// Trusted returns the CA that issues and any spare, without those above them: a root
// that several CAs share would make each one's certificates good for all.
func (a *Authorities) Trusted(name datadir.CAName) []byte {
	return slices.Concat(FirstCert(a.CAs[name].Cert), FirstCert(a.Ring.Spare.CAs[name].Cert))
}

// ServerChains returns the server CA and any spare, each up to its root. Clients built on OpenSSL accept no less.
func (a *Authorities) ServerChains() []byte {
	return slices.Concat(a.ServerCA(), a.Ring.Spare.CAs[datadir.ServerCA].Cert)
}

// chain returns what follows a leaf certificate from a CA.
func (a *Authorities) chain(name datadir.CAName) []byte {
	if cross := a.Ring.Cross[name]; cross != nil {
		return slices.Concat(cross, a.Ring.Spare.CAs[name].unlessRoot(), a.CAs[name].unlessRoot())
	}
	return a.CAs[name].unlessRoot()
}

func (p Pair) unlessRoot() []byte {
	if ca, _, err := p.parse(); err == nil && bytes.Equal(ca.RawIssuer, ca.RawSubject) {
		return nil
	}
	return p.Cert
}

// FirstCert returns the first certificate in PEM data, or nil if there is none.
func FirstCert(data []byte) []byte {
	block, _ := pem.Decode(data)
	if block == nil {
		return nil
	}
	return pem.EncodeToMemory(block)
}

// CAHashes returns those by which tokens have pinned this cluster. The first names it in its backups.
func (a *Authorities) CAHashes() []string {
	if len(a.Ring.CAHashes) > 0 {
		return a.Ring.CAHashes
	}
	return []string{token.HashCA(a.ServerCA())}
}

// Matches reports whether a token pins no CA, or one that this cluster has had.
func (a *Authorities) Matches(tok token.Token) bool {
	return tok.CAHash == "" || slices.Contains(a.CAHashes(), tok.CAHash)
}

// SealKeys returns the keys that have sealed the tokens in etcd, the newest first. The oldest is that of the first peer CA.
func (a *Authorities) SealKeys() []string {
	if len(a.Ring.SealKeys) > 0 {
		return a.Ring.SealKeys
	}
	return []string{string(a.CAs[datadir.EtcdPeerCA].Key)}
}

// SecretsKeys returns the keys that Secrets in etcd may be encrypted with. The first encrypts.
func (a *Authorities) SecretsKeys() []SecretsKey {
	return append([]SecretsKey{{cmp.Or(a.Ring.KeyName, "quorate"), a.EncryptionKey}}, a.Ring.SpareKeys...)
}

// AllSecretsKeys returns those, and the keys that only backups still need.
func (a *Authorities) AllSecretsKeys() []SecretsKey {
	return append(a.SecretsKeys(), a.Ring.FormerKeys...)
}
