// Package keyring holds the steps by which a cluster's keys are rotated.
//
// Each step returns new keys and leaves its argument alone. Servers on the two sides of any one step
// accept each other's certificates and read each other's Secrets, so they may take it one at a time.
package keyring

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/pki/token"
)

// changed stamps a change.
func changed(a pki.Authorities, now time.Time) pki.Authorities {
	a.Ring.Serial = max(a.Ring.Serial+1, now.UnixMilli())
	return a
}

// BeginCAs has the cluster trust next. sealKey, which envelope holds, is known to none who have only the keys so far.
func BeginCAs(a pki.Authorities, next pki.Signers, sealKey string, envelope []byte, now time.Time) pki.Authorities {
	r := &a.Ring
	r.CAHashes = append(slices.Clone(a.CAHashes()), token.HashCA(next.CAs[datadir.ServerCA].Cert))
	r.UsedKeys = withUsed(a, next)
	r.SealKeys, r.Envelope = append([]string{sealKey}, a.SealKeys()...), envelope
	r.CAPhase, r.Spare, r.Without = pki.Trusting, next, nil
	return changed(a, now)
}

// GoOnWithout stops a rotation waiting for these Nodes.
func GoOnWithout(a pki.Authorities, nodes []string, now time.Time) pki.Authorities {
	a.Ring.Without = slices.Compact(slices.Sorted(slices.Values(slices.Concat(a.Ring.Without, nodes))))
	return changed(a, now)
}

// AdvanceCAs returns the next phase, for when every host has reached the present one.
func AdvanceCAs(a pki.Authorities, now time.Time) (_ pki.Authorities, err error) {
	switch r := &a.Ring; r.CAPhase {
	case pki.Trusting:
		r.Cross, err = pki.CrossSign(r.Spare, a.Signers())
		a = swapped(a, pki.Issuing)
	case pki.Issuing:
		r.CAPhase, r.IssuedAt = pki.Issued, now.Unix()
	case pki.Reverting:
		a = withoutSpare(a, pki.Discarding)
	case pki.Dropping, pki.Discarding:
		r.CAPhase, r.Envelope, r.IssuedAt, r.Without = "", nil, 0, nil
	default:
		return a, nil
	}
	return changed(a, now), err
}

// Finish drops the old CAs.
func Finish(a pki.Authorities, now time.Time) (pki.Authorities, error) {
	switch a.Ring.CAPhase {
	case "", pki.Dropping:
		return a, nil
	case pki.Issued:
		return changed(withoutSpare(a, pki.Dropping), now), nil
	case pki.Reverting, pki.Discarding:
		return a, errors.New("the rotation is being aborted, so there is nothing to finish; `quorate certificate rotate-ca --abort` shows how far that is")
	}
	return a, errors.New("not every host uses the new CAs yet; `quorate certificate rotate-ca` shows what it waits for")
}

// Abort goes back to the old CAs. The seal key stays, as do the tokens: the old ones must not open the backups made meanwhile.
func Abort(a pki.Authorities, now time.Time) (pki.Authorities, error) {
	switch a.Ring.CAPhase {
	case pki.Trusting:
		return changed(withoutSpare(a, pki.Discarding), now), nil
	case pki.Issuing, pki.Issued:
		a.Ring.Cross = nil
		return changed(swapped(a, pki.Reverting), now), nil
	case pki.Dropping:
		return a, errors.New("the old CAs are being dropped, so it is too late to abort; `quorate certificate rotate-ca --finish` shows how far that is")
	}
	return a, nil
}

func swapped(a pki.Authorities, phase pki.CAPhase) pki.Authorities {
	spare := a.Ring.Spare
	a.Ring.CAPhase, a.Ring.Spare = phase, a.Signers()
	a.CAs, a.ServiceAccountKey = spare.CAs, spare.ServiceAccountKey
	return a
}

func withoutSpare(a pki.Authorities, phase pki.CAPhase) pki.Authorities {
	a.Ring.CAPhase, a.Ring.Spare, a.Ring.Cross = phase, pki.Signers{}, nil
	return a
}

// BeginKey has the cluster read Secrets under a new key.
func BeginKey(a pki.Authorities, now time.Time) pki.Authorities {
	a = changed(a, now)
	key := pki.SecretsKey{Name: fmt.Sprint("quorate-", a.Ring.Serial), Secret: make([]byte, len(a.EncryptionKey))}
	_, _ = rand.Read(key.Secret) // documented never to fail
	a.Ring.KeyPhase, a.Ring.SpareKeys = pki.AddingKey, append([]pki.SecretsKey{key}, a.Ring.SpareKeys...)
	return a
}

// AdvanceKey returns the next phase, for when every server has reached the present one. To leave
// Reencrypting, no Secret may be under a spare key.
func AdvanceKey(a pki.Authorities, now time.Time) pki.Authorities {
	switch r := &a.Ring; r.KeyPhase {
	case pki.AddingKey:
		next := r.SpareKeys[0]
		r.SpareKeys = append(a.SecretsKeys()[:1], r.SpareKeys[1:]...)
		r.KeyPhase, r.KeyName, a.EncryptionKey = pki.Reencrypting, next.Name, next.Secret
	case pki.Reencrypting:
		r.KeyPhase, r.FormerKeys, r.SpareKeys = pki.DroppingKey, slices.Concat(r.SpareKeys, r.FormerKeys), nil
	case pki.DroppingKey:
		r.KeyPhase = ""
	default:
		return a
	}
	return changed(a, now)
}

// Reading returns a with keys that a restore has brought together with it. The cluster then
// reads the Secrets that are under them, and rewrites those under its own.
func Reading(a pki.Authorities, keys []pki.SecretsKey, now time.Time) pki.Authorities {
	more := Except(keys, a.SecretsKeys())
	if len(more) == 0 {
		return a
	}
	r := &a.Ring
	if r.SpareKeys, r.FormerKeys = slices.Concat(r.SpareKeys, more), Except(r.FormerKeys, more); r.KeyPhase != pki.AddingKey {
		r.KeyPhase = pki.Reencrypting
	}
	return changed(a, now)
}

// Except returns the keys that are not among others.
func Except(keys, others []pki.SecretsKey) (rest []pki.SecretsKey) {
	for _, key := range keys {
		if !slices.ContainsFunc(others, func(other pki.SecretsKey) bool { return other.Name == key.Name }) {
			rest = append(rest, key)
		}
	}
	return rest
}

// ForCopy returns fresh keys with all of source's keys for Secrets, and its progress in rotating them.
func ForCopy(fresh, source pki.Authorities) pki.Authorities {
	r := source.Ring
	if fresh.EncryptionKey = source.EncryptionKey; len(source.AllSecretsKeys()) > 1 {
		fresh.Ring = pki.Ring{Serial: r.Serial, KeyPhase: r.KeyPhase, KeyName: r.KeyName, SpareKeys: r.SpareKeys, FormerKeys: r.FormerKeys}
	}
	return fresh
}

// Digest changes exactly when a server must restart to use the keys. It is made of nothing secret.
func Digest(a pki.Authorities) string {
	var parts []string
	for _, name := range datadir.CANames { // the service account key changes with them
		parts = append(parts, string(a.Trusted(name)))
	}
	for _, key := range a.SecretsKeys() {
		parts = append(parts, key.Name)
	}
	return token.Digest(fmt.Sprintf("%q", parts))
}
