package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

// capMemory makes a process that allocates more than 1 GiB crash, and so fail the test instead of the machine.
// Children inherit the cap.
var capMemory = []string{"prlimit", fmt.Sprint("--data=", 1<<30)}

// badFiles put something at a path that no reader may take whole or wait for.
var badFiles = map[string]func(path string) error{
	"huge": func(path string) error {
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			return err
		}
		return os.Truncate(path, 2<<30) // sparse
	},
	"pipe":   func(path string) error { return syscall.Mkfifo(path, 0o600) },
	"device": func(path string) error { return os.Symlink("/dev/zero", path) },
}

func TestABadManifestIsRefusedByName(t *testing.T) {
	t.Parallel()
	a := harness.New(t).Add(t, harness.EtcdAndAPI)
	a.Enter = capMemory
	manifest := func(name string) string { return a.Path("server/manifests/" + name + ".yaml") }
	configMap := func(name string) string { return "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: " + name + "}\n" }
	harness.WriteFile(t, manifest("aliases"),
		configMap("aliases")+"a: &a "+strings.Repeat("x", 1<<20)+"\nb:\n"+strings.Repeat("- *a\n", 3000))
	harness.WriteFile(t, manifest("deep"), configMap("deep")+"a: "+strings.Repeat("[", 9000)+strings.Repeat("]", 9000))
	harness.WriteFile(t, manifest("dense"), configMap("dense")+"a: ["+strings.Repeat("a,", 3<<20)+"]")
	for kind, put := range badFiles {
		require.NoError(t, put(manifest(kind)))
	}
	harness.WriteFile(t, manifest("z-good"), configMap("good")+"data: {a: &x blue, b: *x}\n")
	a.Start(t)

	harness.Eventually(t, "the good file is applied",
		a.Exits(0, []string{"kubectl", "get", "configmap/good", "-o", "jsonpath={.data.b}"}, "blue"))
	for name, cause := range map[string]string{
		"aliases": "use fewer aliases", "deep": "500 levels", "dense": "separators",
		"huge": "larger than 128 MiB", "pipe": "a pipe", "device": "a device",
	} {
		require.Contains(t, a.WaitLog(t, manifest(name))[0], cause)
	}

	harness.WriteFile(t, manifest("aliases"), configMap("mended"))
	harness.Eventually(t, "a mended file is applied", a.Exits(0, []string{"kubectl", "get", "configmap/mended"}))
	a.Stop(t)
}

func TestABadFileStopsAStartByName(t *testing.T) {
	t.Parallel()
	a := harness.New(t).Add(t, harness.EtcdOnly)
	a.Enter = capMemory
	a.Start(t)
	a.Stop(t)
	// Every file meets one kind, since all go through one reader.
	for file, kind := range map[string]string{
		"quorate.json": "pipe", "server/state.json": "huge", "server/cred/tokens.json": "device",
		"server/peers.json": "huge", "server/versions.json": "pipe",
		"server/tls/server-ca.crt": "device", "server/tls/etcd/peer-ca.key": "pipe", "server/tls/service.key": "huge",
	} {
		t.Run(file, func(t *testing.T) {
			path, kept := a.Path(file), filepath.Join(t.TempDir(), "kept")
			existed := os.Rename(path, kept) == nil
			t.Cleanup(func() {
				require.NoError(t, os.Remove(path))
				if existed {
					require.NoError(t, os.Rename(kept, path))
				}
			})
			require.NoError(t, badFiles[kind](path))
			result := a.RunToExit(t)
			require.Equal(t, 1, result.Code)
			require.Regexp(t, path+": it is (larger than|a pipe|a device)", result.Stderr)
		})
	}

	// A server makes these itself, so it replaces them.
	for file, kind := range map[string]string{
		"server/tls/client-admin.crt": "pipe", "server/tls/etcd/client.key": "device", "server/tls/serving-server-api.crt": "huge",
	} {
		require.NoError(t, os.Remove(a.Path(file)))
		require.NoError(t, badFiles[kind](a.Path(file)))
	}
	a.Start(t)
	require.NoError(t, a.Exits(1, []string{"token", "rotate", "--new-token-file", "/dev/zero"}, "larger than 1 MiB")(t.Context()))
}
