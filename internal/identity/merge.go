package identity

import (
	"maps"
	"slices"

	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/token"
)

// MergeTokens returns a cluster's tokens once a second account of them has been heard. A restore takes
// the first account back in time, so a password that the second has rotated out stays out. Where each has
// rotated by itself, the first wins.
func MergeTokens(first, second serverapi.Tokens) serverapi.Tokens {
	merged := serverapi.Tokens{Passwords: maps.Clone(first.Passwords), Former: slices.Clone(first.Former)}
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
	for _, account := range []serverapi.Tokens{first, second} {
		if maps.Equal(merged.Passwords, account.Passwords) && len(merged.Former) == len(account.Former) {
			return account
		}
	}
	merged.Generation = token.Digest(first.Generation + second.Generation)[:16]
	return merged
}
