package token

import (
	"encoding/base64"
	"encoding/hex"
	"regexp"

	"golang.org/x/crypto/scrypt"
)

// passwordHash has only K3s's own costs, so that no stored value can make a server spend more.
var passwordHash = regexp.MustCompile(`^\$1:([0-9a-f]{16}):15:8:1:([A-Za-z0-9+/]{86})$`)

// IsK3sHash reports whether text is K3s's hash of a node's password.
func IsK3sHash(text string) bool { return passwordHash.MatchString(text) }

// MatchesK3sHash reports whether hash is that of a node's password.
func MatchesK3sHash(hash, password string) bool {
	parts := passwordHash.FindStringSubmatch(hash)
	if parts == nil {
		return false
	}
	salt, _ := hex.DecodeString(parts[1]) // the pattern has checked it
	key, err := scrypt.Key([]byte(password), salt, 1<<15, 8, 1, 64)
	return err == nil && Equal(base64.RawStdEncoding.EncodeToString(key), parts[2])
}
