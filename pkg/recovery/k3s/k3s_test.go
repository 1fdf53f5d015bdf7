package k3s

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/base64"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/pki/token"
)

func TestK3sVector(t *testing.T) {
	plain, err := decrypt("test-passphrase", "663ef4545bce9fe4:FXvWg+7GFBzv4XCKLGvZeGAS2bGC0MwIKs8ZuEGJTtDlB1WKLDFRjidxCoNQ")
	require.NoError(t, err)
	require.Equal(t, "bootstrap payload", string(plain))
}

func TestEveryFormOfRecordOpens(t *testing.T) {
	full := "K10" + strings.Repeat("a", 64) + "::server:pass:word"
	record := func(passphrase, plain string) map[string][]byte {
		const salt = "00112233445566778899aabbccddeeff"
		key, _ := pbkdf2.Key(sha256.New, passphrase, []byte(salt), 4096, 32)
		block, _ := aes.NewCipher(key)
		gcm, _ := cipher.NewGCM(block)
		sealed := gcm.Seal(make([]byte, 12), make([]byte, 12), []byte(plain), nil)
		return map[string][]byte{BootstrapPrefix + token.Digest(passphrase)[:12]: []byte("sha256:" + salt + ":" + base64.StdEncoding.EncodeToString(sealed))}
	}
	for _, passphrase := range []string{"pass:word", full, ""} {
		for _, plain := range []string{`{"ServiceKey": {"Timestamp": "2026-01-01T00:00:00Z", "Content": "a2V5"}}`, `{"ServiceKey": "a2V5"}`} {
			b, err := OpenBootstrap(record(passphrase, plain), full+"\n")
			require.NoError(t, err)
			require.Equal(t, "key", string(b["ServiceKey"]))
		}
	}
	_, err := OpenBootstrap(record("other", "{}"), full)
	require.ErrorIs(t, err, ErrWrongToken)
	_, err = OpenBootstrap(map[string][]byte{BootstrapPrefix + token.Digest("x")[:12]: []byte("salt:AAAA")}, "x")
	require.ErrorContains(t, err, "damaged")
}

func TestNoHashRaisesTheCost(t *testing.T) {
	hash := "$1:0011223344556677:15:8:1:" + strings.Repeat("A", 86)
	require.True(t, token.IsK3sHash(hash))
	require.False(t, token.MatchesK3sHash(hash, "guess"))
	require.False(t, token.IsK3sHash(strings.Replace(hash, ":15:", ":25:", 1)))
}
