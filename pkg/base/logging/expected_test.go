package logging

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/config"
)

func TestWhatEveryStartBringsShowsOnlyIfItLasts(t *testing.T) {
	hook := discard(t, config.Log{})
	synctest.Test(t, func(*testing.T) {
		const lines = `E0102 15:04:05.000000       1 options.go:205] The manifest file is empty, ignoring.
E0102 15:04:05.000000       1 nodelease.go:50] "Failed to get node" err="nodes \"a\" not found"
{"level": "error", "msg": "failed to reload cni configuration", "error": "cni plugin not initialized"}
`
		w := Lines("kubelet")
		_, _ = fmt.Fprint(w, lines+"E0102 15:04:05.000000       1 run.go:72] command failed\n")
		time.Sleep(startTime)
		_, _ = fmt.Fprint(w, lines)
	})
	require.Equal(t, []string{"error: command failed", `error: "Failed to get node" err="nodes \"a\" not found"`, "error: failed to reload cni configuration"}, texts(hook))
}

func TestJournaldGetsPriorities(t *testing.T) {
	discard(t, config.Log{Debug: true})
	var out strings.Builder
	logrus.SetOutput(prioritized{&out})
	logrus.Error("a")
	logrus.Warn("b\nc")
	logrus.Info("d level=error e")
	logrus.Debug("f")
	require.Regexp(t, `^<3>time=.*\n<4>time=.*\n<6>time=.*\n<7>time=.*\n$`, out.String())
}
