package config

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzConfig(f *testing.F) {
	f.Add("\ufefftoken: a\r\ntls-san+: [b, c]\r\nnode-label: {d: e}\r\n", "--debug --node-ip=::1")
	f.Add("etcd-snapshot-schedule-cron: TZ=UTC @daily\netcd-s3: &x true\ndebug: *x\n", "-s https://a --etcd-s3-bucket b")
	f.Fuzz(func(t *testing.T, yaml, args string) {
		// No path may lead out of the test's folder.
		yaml, args = strings.ReplaceAll(yaml, "/", "_"), strings.NewReplacer("https://", "https://", "/", "_").Replace(args)
		cfg, err := input{yaml: yaml, args: args}.load(t)
		if err == nil {
			require.True(t, filepath.IsAbs(cfg.DataDir) && cfg.IP().IsValid() && cfg.Name != "")
		} else {
			require.NotEmpty(t, err.Error())
		}
	})
}
