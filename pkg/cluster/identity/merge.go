package identity

import (
	"maps"
	"slices"
	"time"

	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/pki/keyring"
	"quorate.dev/quorate/pkg/pki/token"
)

// Follow returns what etcd is to hold, once a server with secrets of its own has read it. They differ from
// etcd's only after a restore that knew nothing of a rotation. The CAs are then etcd's, as the
// restored cluster runs on those, but no key for Secrets is lost: the server may have used it since.
func Follow(etcd, own model.Secrets, now time.Time) model.Secrets {
	if etcd.SealKeys()[0] == own.SealKeys()[0] { // otherwise the old keys would open the new tokens
		etcd.Tokens = MergeTokens(etcd.Tokens, own.Tokens)
	}
	etcd.Authorities = keyring.Reading(etcd.Authorities, keyring.Except(own.SecretsKeys(), etcd.AllSecretsKeys()), now)
	return etcd
}

// Newest returns the secrets to restore, from two accounts of one cluster. What either has rotated out stays out.
func Newest(first, second model.Secrets) model.Secrets {
	if second.Ring.Serial > first.Ring.Serial {
		first, second = second, first
	}
	first.Tokens = MergeTokens(first.Tokens, second.Tokens)
	return first
}

// MergeTokens returns a cluster's tokens once a second account of them has been heard. A restore takes
// the first account back in time, so a password that the second has rotated out stays out. Where each has
// rotated by itself, the first wins.
func MergeTokens(first, second model.Tokens) model.Tokens {
	merged := model.Tokens{Passwords: maps.Clone(first.Passwords), Former: slices.Clone(first.Former)}
	former := slices.Clone(second.Former)
	for _, access := range slices.Sorted(maps.Keys(first.Passwords)) {
		switch theirs := second.Passwords[access]; {
		case theirs == "" || first.Is(access, theirs):
		case second.Was(first.Passwords[access]) && !first.Was(theirs):
			merged.Passwords[access] = theirs
		default:
			former = append(former, token.Digest(theirs))
		}
	}
	for _, digest := range former {
		if !slices.Contains(merged.Former, digest) {
			merged.Former = append(merged.Former, digest)
		}
	}
	// Servers go by the generation alone, so it changes exactly when the contents do.
	for _, account := range []model.Tokens{first, second} {
		if maps.Equal(merged.Passwords, account.Passwords) && len(merged.Former) == len(account.Former) {
			return account
		}
	}
	merged.Generation = token.Digest(first.Generation + second.Generation)[:16]
	return merged
}
