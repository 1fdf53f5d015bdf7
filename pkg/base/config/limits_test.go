package config

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestConfigOverALimit(t *testing.T) {
	list := "tls-san: &a [" + strings.Repeat("a.test,", 10_000) + "]\n"
	requireRefusal(t, input{yaml: list + strings.Repeat("tls-san+: *a\n", 20)}, "its aliases make it larger than 1 MiB")
	requireRefusal(t, input{yaml: list + strings.Repeat("---\ntls-san+: *a\n", 20)}, "its aliases make it larger than 1 MiB")
	requireRefusal(t, input{args: "--config /dev/zero"}, "larger than 256 KiB")

	dropIns := pairs{}
	for i := range 20 {
		dropIns[fmt.Sprintf("config.yaml.d/%02d.yaml", i)] = list
	}
	requireRefusal(t, input{files: dropIns}, "14.yaml: with this file the settings are larger than 1 MiB")
}

func TestAFaultInALongFileIsFound(t *testing.T) {
	half := strings.Repeat("v: 1\n", 20_000)
	requireRefusal(t, input{yaml: half + "a: b: c\n" + half}, "config.yaml:20001: broken YAML")
}

func TestADropInThatIsAPipeIsRefused(t *testing.T) {
	host := input{}.setUp(t)
	require.NoError(t, syscall.Mkfifo("config.yaml.d/a.yaml", 0o600))
	_, err := LoadServer(nil, host)
	require.ErrorContains(t, err, "a.yaml")
	require.ErrorContains(t, err, "it is a pipe")
}

func TestSettingsFromPipes(t *testing.T) {
	pipe := func(text string) string {
		r, w, err := os.Pipe()
		require.NoError(t, err)
		t.Cleanup(func() { _ = r.Close() })
		_, err = w.WriteString(text)
		require.NoError(t, err)
		require.NoError(t, w.Close())
		return fmt.Sprint("/dev/fd/", r.Fd())
	}
	host := input{}.setUp(t)
	args := []string{"--config", pipe("data-dir: /srv/a\n"), "--token-file", pipe("piped\n")}
	// As at a start, which looks for the data dir first.
	require.Equal(t, "/srv/a", host.ServerDataDir(args))
	s, err := LoadServer(args, host)
	require.NoError(t, err)
	require.Equal(t, "/srv/a", s.DataDir)
	require.Equal(t, "piped", s.Token)

	_, err = LoadServer([]string{"--config", os.DevNull}, host)
	require.NoError(t, err)
}

func TestVeryLongDurationsDoNotOverflow(t *testing.T) {
	s := input{args: "--etcd-member-unknown-threshold 2000000h --etcd-member-notready-threshold 2000000h " +
		"--etcd-snapshot-delta-period 2000000h"}.mustLoad(t)
	require.Positive(t, s.Heartbeat.Unknown+s.Heartbeat.NotReady)
	require.Positive(t, 2*s.Backup.DeltaPeriod)
	requireRefusal(t, input{args: "--etcd-member-heartbeat-interval 2000000h"}, "at least twice")
}
