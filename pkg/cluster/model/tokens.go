package model

import (
	"maps"
	"slices"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/pki/token"
)

// Tokens are a cluster's passwords.
type Tokens struct {
	Passwords map[Access]string `json:"passwords"`
	// Generation changes with every rotation.
	Generation string `json:"generation"`
	// Former holds digests of the passwords that were rotated out, by which a
	// server knows them on its own command line.
	Former []string `json:"former,omitempty"`
}

// Password is one of a cluster's passwords, and what it opens.
type Password struct {
	Access Access `json:"access"`
	Text   string `json:"text"`
}

// Is reports whether password is the present one for access.
func (t Tokens) Is(access Access, password string) bool {
	return token.Equal(password, t.Passwords[access])
}

// Was reports whether password has been rotated out.
func (t Tokens) Was(password string) bool { return slices.Contains(t.Former, token.Digest(password)) }

// Knows reports whether password is or was one for access.
func (t Tokens) Knows(access Access, password string) bool {
	return t.Is(access, password) || t.Was(password)
}

// Rotated returns the tokens with one password replaced.
func (t Tokens) Rotated(p Password) Tokens {
	next := Tokens{Passwords: maps.Clone(t.Passwords), Generation: datadir.RandomHex(8)}
	next.Former = append(slices.Clone(t.Former), token.Digest(t.Passwords[p.Access]))
	next.Passwords[p.Access] = p.Text
	return next
}
