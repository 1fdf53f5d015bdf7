package token

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestParse(t *testing.T) {
	ca := []byte("a CA")
	hash := HashCA(ca)
	for text, want := range map[string]Token{
		Format(ca, Server, "pw") + "\r\n":             {hash, Server, "pw"},
		Format(ca, Agent, "with:colons::too"):         {hash, Agent, "with:colons::too"},
		"K10" + strings.ToUpper(hash) + "::server:pw": {hash, Server, "pw"},
		"K10::server:pw":                              {"", Server, "pw"},
		"plain":                                       {"", Server, "plain"},
		"K10-is-how-my-password-starts":               {"", Server, "K10-is-how-my-password-starts"},
	} {
		got, err := Parse(text, Server)
		require.NoError(t, err, text)
		require.Equal(t, want, got)
	}
	for _, text := range []string{" ", "K10" + hash, "K10" + hash[:40] + "::server:hunter2", "K10" + hash + "::admin:hunter2", "K10" + hash + "::server:"} {
		_, err := Parse(text, Server)
		require.ErrorContains(t, err, "server/token", text)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestTokenPrintsWithoutItsPassword(t *testing.T) {
	require.NotContains(t, fmt.Sprintf("%v %+v", Token{Password: "hunter2"}, &Token{Password: "hunter2"}), "hunter2")
}

func TestNoPasswordEqualsNone(t *testing.T) {
	require.True(t, Equal("a", "a"))
	require.False(t, Equal("a", "b"))
	require.False(t, Equal("", ""))
}

func TestSeal(t *testing.T) {
	sealed, err := Seal("right", []byte("the keys"))
	require.NoError(t, err)
	require.NotContains(t, string(sealed), "the keys")

	plain, err := Unseal("right", sealed)
	require.NoError(t, err)
	require.Equal(t, "the keys", string(plain))

	_, err = Unseal("wrong", sealed)
	require.ErrorIs(t, err, ErrWrongToken)
	_, err = Unseal("right", sealed[:5])
	require.ErrorContains(t, err, "cut short")
	sealed[0]++
	_, err = Unseal("right", sealed)
	require.ErrorContains(t, err, "version 2")
}

func FuzzToken(f *testing.F) {
	f.Add(Format([]byte("a CA"), Server, "pw"))
	f.Add("plain")
	f.Fuzz(func(t *testing.T, text string) {
		tok, err := Parse(text, Agent)
		if err != nil {
			return
		}
		require.NotEmpty(t, tok.Password)
		again, err := Parse("K10"+tok.CAHash+"::"+string(tok.User)+":"+tok.Password, Server)
		require.NoError(t, err)
		require.Equal(t, tok, again)
	})
}
