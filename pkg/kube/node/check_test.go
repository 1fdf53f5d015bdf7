package node

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestVersionsAsHostsPrintThem(t *testing.T) {
	for _, c := range []struct {
		text, least string
		older       bool
	}{
		{"5.4.0-216-generic", "5.13", true}, {"4.18.0-553.el8_10.x86_64", "5.13", true}, {"5.13.0", "5.13", false}, {"6.1.0-40-cloud-amd64", "5.13", false},
		{"nftables v0.9.8 (E.D.S.)", "1.0.1", true}, {"nftables v1.0.0 (Fearless Fosdick #2)", "1.0.1", true}, {"nftables v1.0.6 (Lester Gooch #5)", "1.0.1", false},
		{"", "1.0.1", false},
	} {
		require.Equal(t, c.older, olderThan(c.text, c.least), c.text)
	}
}
