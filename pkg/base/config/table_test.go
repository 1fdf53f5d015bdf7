package config

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNamesAreUnique(t *testing.T) {
	seen := map[string]bool{}
	for _, s := range serverTable {
		for _, name := range append([]string{s.name, s.envSuffix()}, s.aliases...) {
			assert.False(t, seen[name], "%s is used twice", name)
			seen[name] = true
		}
	}
}

func TestManualListsEveryFlag(t *testing.T) {
	data, err := os.ReadFile("../../../docs/configuration.md")
	require.NoError(t, err)
	manual := string(data)
	for _, f := range FlagsOf("server") {
		row := "\n| `--" + f.Name + "`"
		if len(f.Name) == 1 {
			row = "\n| `-" + f.Name + "`"
		}
		assert.True(t, strings.Contains(manual, row), "docs/configuration.md has no row for --%s", f.Name)
	}
	for _, s := range serverTable {
		assert.True(t, s.env == "" || strings.Contains(manual, "QUORATE_"+s.env), "docs/configuration.md lacks QUORATE_%s", s.env)
	}
}
