// Package token reads and writes join tokens in K3s's format, and seals data with them.
//
// A full token is K10<SHA-256 of the server CA>::<user>:<password>. The hash
// lets a joiner recognise its cluster before it gives the password away.
package token

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"errors"
	"regexp"
	"strings"
)

// User says what a token admits.
type User string

// The users of K3s's tokens.
const (
	Server User = "server"
	Agent  User = "node"
)

// Token is a parsed token. It prints without its password.
type Token struct {
	// CAHash is empty for a bare password.
	CAHash   string
	User     User
	Password string
}

var (
	fullForm = regexp.MustCompile(`(?s)^K10([0-9a-fA-F]{64})?::([^:]+):(.+)$`)
	// A cut-off full token must not pass for a password.
	looksFull = regexp.MustCompile(`^K10([0-9a-fA-F]{16}|.*::)`)
)

// Parse reads a full token or a bare password, which is taken to be user's.
func Parse(s string, user User) (Token, error) {
	s = strings.TrimSpace(s)
	if m := fullForm.FindStringSubmatch(s); m != nil {
		t := Token{CAHash: strings.ToLower(m[1]), User: User(m[2]), Password: m[3]}
		if t.User == Server || t.User == Agent {
			return t, nil
		}
	}
	switch {
	case s == "":
		return Token{}, errors.New("the token is empty; copy it from server/token in a server's data dir")
	case looksFull.MatchString(s):
		return Token{}, errors.New("the token is not of the form K10<64 hex digits>::<server or node>:<password>; copy all of it from server/token in a server's data dir")
	}
	return Token{User: user, Password: s}, nil
}

// Format returns the full token for a password of the cluster with this server CA.
func Format(caPEM []byte, user User, password string) string {
	return "K10" + HashCA(caPEM) + "::" + string(user) + ":" + password
}

// HashCA returns the hash by which a token pins a CA.
func HashCA(caPEM []byte) string { return Digest(string(caPEM)) }

// Digest returns the SHA-256 of text, in hexadecimal.
func Digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

// NewPassword returns a random password.
func NewPassword() string { return strings.ToLower(rand.Text()) }

// Equal compares passwords in constant time. The empty password equals none.
func Equal(a, b string) bool {
	x, y := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
	return subtle.ConstantTimeCompare(x[:], y[:]) == 1 && a != ""
}

// String keeps the password out of logs.
func (t Token) String() string { return "K10" + t.CAHash + "::" + string(t.User) + ":********" }
