package logging

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/sirupsen/logrus/hooks/test"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"google.golang.org/grpc/grpclog"
	"k8s.io/klog/v2"

	"quorate.dev/quorate/pkg/base/config"
)

// capture sets up a fresh log and records its entries.
func capture(t *testing.T, cfg config.Log) *test.Hook {
	if cfg.File == "" {
		cfg.File = filepath.Join(t.TempDir(), "log")
	}
	closer, err := Setup(cfg)
	require.NoError(t, err)
	repeats = newFolder()
	t.Cleanup(func() {
		logrus.StandardLogger().ReplaceHooks(logrus.LevelHooks{})
		require.NoError(t, closer.Close())
	})
	return test.NewGlobal()
}

// discard is capture for a synctest bubble, which a log file's goroutine would outlive.
func discard(t *testing.T, cfg config.Log) *test.Hook {
	hook := capture(t, cfg)
	logrus.SetOutput(io.Discard)
	return hook
}

func texts(hook *test.Hook) []string {
	var out []string
	for _, entry := range hook.AllEntries() {
		out = append(out, entry.Level.String()+": "+entry.Message)
	}
	return out
}

func klogLine(severity string, line int, text string) string {
	return fmt.Sprintf("%s0102 15:04:05.000000    1234 file.go:%d] %s\n", severity, line, text)
}

func write(t *testing.T, w io.Writer, chunks ...string) {
	for _, chunk := range chunks {
		n, err := io.WriteString(w, chunk)
		require.NoError(t, err)
		require.Len(t, chunk, n)
	}
}

func TestSetupRoutesForeignLogsToTheFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "new", "log")
	hook := capture(t, config.Log{File: file})
	klog.Info("hidden")
	grpclog.Info("hidden")
	klog.ErrorS(errors.New("boom"), "from klog")
	grpclog.Error("from grpc")
	log.Print("from log")
	logrus.Info("our own")

	require.Equal(t, []string{`error: "from klog" err="boom"`, "error: from grpc", "warning: from log", "info: our own"}, texts(hook))
	written, err := os.ReadFile(file)
	require.NoError(t, err)
	require.Regexp(t, `time="\d{4}-.*" level=info msg="our own"`, string(written))
}

func TestSetupNamesABadSetting(t *testing.T) {
	_, err := Setup(config.Log{File: t.TempDir()})
	require.ErrorContains(t, err, "--log")
	_, err = Setup(config.Log{VModule: "nonsense"})
	require.ErrorContains(t, err, "--vmodule")
}

func TestVerboseShowsForeignInfoAndFoldsOnlyExactRepeats(t *testing.T) {
	for _, cfg := range []config.Log{{Debug: true}, {Verbosity: 1}} {
		hook := capture(t, cfg)
		write(t, Lines("child"), klogLine("I", 1, "a"), klogLine("I", 1, "b"), klogLine("I", 1, "a"))
		Zap("etcd").Info("c")
		require.Equal(t, []string{"info: a", "info: b", "info: c"}, texts(hook))
	}
}

func TestZapKeepsFieldsAndPanicsOnFatal(t *testing.T) {
	hook := capture(t, config.Log{})
	lg := Zap("etcd").Named("raft").With(zap.String("member", "a"))
	lg.Info("hidden")
	require.Panics(t, func() { lg.Fatal("gone", zap.Error(errors.New("boom"))) })

	require.Equal(t, []string{"error: gone"}, texts(hook))
	require.Equal(t, logrus.Fields{"component": "etcd", "logger": "raft", "member": "a", "error": "boom"}, hook.LastEntry().Data)
}

func TestRepeatsShowOnceAMinuteWithACount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hook := discard(t, config.Log{})
		for term := range 61 {
			Zap("etcd").Warn("no leader at term " + strconv.Itoa(term))
			time.Sleep(time.Second) // the bubble's clock
		}
		require.Equal(t, []string{"warning: no leader at term 0", "warning: no leader at term 60"}, texts(hook))
		require.Equal(t, 59, hook.LastEntry().Data["repeats-omitted"])
	})
}

func TestFolderStaysBoundedAndRemembersAFlood(t *testing.T) {
	f, now, flood := newFolder(), time.Now(), foldKey{kind: "flood"}
	f.admit(flood, now)
	for i := range 3 * foldCapacity {
		_, show := f.admit(flood, now)
		require.False(t, show)
		_, show = f.admit(foldKey{kind: strconv.Itoa(i)}, now)
		require.True(t, show)
		require.LessOrEqual(t, len(f.folds), foldCapacity)
	}
}

func TestLines(t *testing.T) {
	const retry = `{"level":"warn","ts":"now","msg":"retrying","attempt":1}` + "\n"
	for name, tc := range map[string]struct{ chunks, want []string }{
		"severities": {
			[]string{klogLine("I", 1, "i"), klogLine("W", 2, "w"), klogLine("E", 3, "e")},
			[]string{"warning: w", "error: e"},
		},
		"one source line folds": {
			[]string{klogLine("E", 1, "a"), klogLine("E", 1, "b"), klogLine("E", 2, "c")},
			[]string{"error: a", "error: c"},
		},
		"fatal never folds": {
			[]string{klogLine("F", 1, "a"), klogLine("F", 1, "a")},
			[]string{"error: a", "error: a"},
		},
		"a panic is shown whole": {
			[]string{klogLine("I", 1, "i"), "panic: x\n\n\tf.go:1\n\tf.go:1\n"},
			[]string{"warning: panic: x", "warning: \tf.go:1", "warning: \tf.go:1"},
		},
		"further lines follow their first": {
			[]string{klogLine("I", 1, "v=<"), "\thidden\n >\n", klogLine("E", 2, "v=<"), "\tshown\n >\n"},
			[]string{"error: v=<", "error: \tshown", "error:  >"},
		},
		"zap's JSON folds": {[]string{retry, retry, "{}\n"}, []string{"warning: retrying", "warning: {}"}},
		"split writes":     {[]string{"a", "b\nc", "d"}, []string{"warning: ab", "warning: cd"}},
		"long line": {
			[]string{strings.Repeat("x", maxLine-1), "xyz", "z\nnext\n"},
			[]string{"warning: " + strings.Repeat("x", maxLine) + " [cut]", "warning: next"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			hook := capture(t, config.Log{})
			w := Lines("child")
			write(t, w, tc.chunks...)
			require.NoError(t, w.Close())
			require.Equal(t, tc.want, texts(hook))
		})
	}
}

func TestLinesFromARealProcess(t *testing.T) {
	hook := capture(t, config.Log{})
	w := Lines("child")
	cmd := exec.Command("sh", "-c", `printf %s "$0" >&2; printf 'unknown flag'`, klogLine("E", 7, "broken"))
	cmd.Stdout, cmd.Stderr = w, w
	require.NoError(t, cmd.Run())
	require.NoError(t, w.Close())

	require.Equal(t, []string{"error: broken", "warning: unknown flag"}, texts(hook))
	require.Equal(t, logrus.Fields{"component": "child", "source": "file.go:7"}, hook.AllEntries()[0].Data)
}

func TestOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hook := discard(t, config.Log{})
		var once Once
		once.Warnf("trying %s", "a")
		once.Warnf("trying %s", "a")
		once.Infof("trying b")
		time.Sleep(foldWindow - time.Second) // the bubble's clock
		once.Infof("trying b")
		require.Equal(t, []string{"warning: trying a", "info: trying b"}, texts(hook))

		time.Sleep(time.Second)
		once.Infof("trying b")
		require.Len(t, texts(hook), 3)

		once.Reset()
		once.Infof("trying b")
		require.Len(t, texts(hook), 4)
	})
}
