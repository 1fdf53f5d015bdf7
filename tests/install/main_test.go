package install

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// packages are those that a host has.
const packages = "systemd dbus ca-certificates openrc etcd-client nftables iptables iproute2 procps curl git make"

var (
	// checkout is the root of the repository.
	checkout string
	// dist holds what scripts/package.sh wrote. Hosts see it at /dist.
	dist string
)

func TestMain(m *testing.M) {
	if dir := os.Getenv(hubVariable); dir != "" {
		serveAsHub(dir)
	}
	var err error
	if checkout, err = filepath.Abs("../.."); err == nil {
		dist, err = os.MkdirTemp("", "quorate-dist-")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer func() { _ = os.RemoveAll(dist) }()
	m.Run()
}

// prepared makes the packages once, and returns the root file system.
var prepared = sync.OnceValues(func() (string, error) {
	binary := cmp.Or(os.Getenv("QUORATE_BIN"), "bin/quorate")
	if _, err := local("scripts/tools.sh", "systemd-nspawn", "ip", "git"); err != nil {
		return "", err
	}
	if _, err := local("env", "BINARY="+binary, "DIST="+dist, "QUICK=yes", "scripts/package.sh"); err != nil {
		return "", err
	}
	return local("scripts/rootfs.sh", strings.Fields(packages)...)
})

func prepare(t *testing.T) (rootfs string) {
	t.Helper()
	if os.Geteuid() != 0 {
		const reason = "these tests boot containers, which needs root"
		if os.Getenv("CI") == "true" {
			t.Fatal(reason)
		}
		t.Skip(reason)
	}
	rootfs, err := prepared()
	if err != nil {
		t.Fatal(err)
	}
	return rootfs
}

// local runs a command on this machine, in the checkout.
func local(name string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Stderr = checkout, &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}

func mustLocal(t *testing.T, name string, args ...string) string {
	t.Helper()
	out, err := local(name, args...)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

func wantEqual(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("%s:\n got %q\nwant %q", what, got, want)
	}
}

func wantPhrase(t *testing.T, text, phrase string) {
	t.Helper()
	if !strings.Contains(text, phrase) {
		t.Fatalf("expected %q in:\n%s", phrase, text)
	}
}
