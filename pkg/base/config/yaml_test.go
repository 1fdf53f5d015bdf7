package config

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

const cleanFile = `cluster-init: true
token: "007"
write-kubeconfig-mode: "0644"
tls-san:
  - a.test
  - b.test
kube-apiserver-arg:
  - feature-gates=A=true,B=false
`

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want := input{args: "--cluster-init --token 007 --write-kubeconfig-mode 644 --tls-san a.test,b.test " +
		"--kube-apiserver-arg feature-gates=A=true,B=false"}.mustLoad(t)
	with := func(from, to string) string { return strings.ReplaceAll(cleanFile, from, to) }
	utf16 := func(order unicode.Endianness, bom unicode.BOMPolicy) string {
		text, err := unicode.UTF16(order, bom).NewEncoder().String(cleanFile)
		require.NoError(t, err)
		return text
	}
	for name, text := range map[string]string{
		"clean":            cleanFile,
		"BOM":              "\ufeff" + cleanFile,
		"UTF-16LE":         utf16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE":         utf16(unicode.BigEndian, unicode.UseBOM),
		"UTF-16, no BOM":   utf16(unicode.LittleEndian, unicode.IgnoreBOM),
		"Latin-1 comment":  "# caf\xe9\n" + cleanFile,
		"CRLF":             with("\n", "\r\n"),
		"no-break spaces":  with(" ", "\u00a0"),
		"document markers": "---\n" + with("tls-san:", "---\ntls-san:") + "---\n",
		"quoted boolean":   with(": true", `: "true"`),
		"yes":              with(": true", ": Yes"),
		"unquoted numbers": with(`"`, ""),
		"mode without 0":   with(`"0644"`, "644"),
		"mode with 0o":     with(`"0644"`, "0o644"),
		"comma list":       with("\n  - a.test\n  - b.test", " a.test, b.test"),
		"scalar for list":  with("\n  - feature", " feature"),
	} {
		t.Run(name, func(t *testing.T) { require.Equal(t, want, input{yaml: text}.mustLoad(t)) })
	}
}

func TestEmptyFiles(t *testing.T) {
	want := input{}.mustLoad(t)
	for _, text := range []string{"", "\ufeff", "---\n", "# nothing\n", "{}", "tls-san: []\ntoken:\n"} {
		require.Equal(t, want, input{files: pairs{"config.yaml": text}}.mustLoad(t), "%q", text)
	}
}
