package install

import (
	"slices"
	"strings"
	"testing"

	"quorate.dev/quorate/tests/harness"
)

// awkward holds everything that a unit, an environment file or a shell might take for syntax.
const awkward = `a  b 'c' "d" $HOME ${HOME} $(id) ` + "`id`" + ` %n \n \\ * ; # é \`

func TestScript(t *testing.T) {
	n := newNetwork(t)
	for _, init := range []initSystem{systemd, openRC} {
		t.Run(string(init), func(t *testing.T) {
			h := n.boot(t, "solo", init)
			h.run(t, unpack)
			server := "/opt/release/install.sh server --node-ip " + h.ip + etcdOnly
			harness.Step(t, "bad input changes nothing", func(t *testing.T) { testBadInput(t, h) })
			harness.Step(t, "awkward text and reruns", func(t *testing.T) { testAwkwardTextAndReruns(t, h, server) })
			harness.Step(t, "a failed start is explained", func(t *testing.T) { testFailedStart(t, h, server) })
			harness.Step(t, "data dir from the config file", func(t *testing.T) { testConfiguredDataDir(t, h, server) })
		})
	}
}

func testBadInput(t *testing.T, h *host) {
	for script, phrase := range map[string]string{
		`"$0" --node-label "$1"`:                                 "control character",
		`QUORATE_TOKEN=$1 "$0"`:                                  "QUORATE_TOKEN holds a newline",
		`"$0" sever`:                                             "server, agent, witness or a flag",
		`"$0" server --token`:                                    "--token needs a value",
		`K3S_URL=https://` + hubIP + ` "$0"`:                     "needs QUORATE_TOKEN",
		`INSTALL_QUORATE_EXEC="server 'a" "$0"`:                  "unmatched quote",
		`INSTALL_QUORATE_NAME=../a "$0"`:                         "INSTALL_QUORATE_NAME",
		`INSTALL_QUORATE_BIN_DIR=bin "$0"`:                       "absolute path",
		`INSTALL_QUORATE_VERSION=v1.0.0 "$0"`:                    "no download site",
		`INSTALL_QUORATE_SKIP_START=ture "$0"`:                   "true or false",
		`INSTALL_QUORATE_SKIP_DOWNLOAD=true "$0"`:                "needs an executable",
		`INSTALL_QUORATE_ARCHIVE=/opt/release/LICENSE "$0"`:      "cannot unpack",
		`INSTALL_QUORATE_ARCHIVE=http://` + hubIP + `/a.gz "$0"`: "needs INSTALL_QUORATE_SHA256",
		`sh <"$0"`: "run this from a checkout",
	} {
		h.refuses(t, phrase, `sh -c "$1" /opt/release/install.sh "$2"`, script, "a\nb")
	}
	h.wantUninstalled(t)
}

func testAwkwardTextAndReruns(t *testing.T, h *host, server string) {
	const dataDir, token = "/srv/" + awkward, `pass'word"$HOME%n\` + "`"
	install := func(env, flags string) {
		t.Helper()
		h.run(t, `CONTAINERD_NOTE=$3 UNRELATED=1 `+env+" "+server+` --data-dir "$1" --token "$2" --agent-token="agent-$2" `+flags, dataDir, token, awkward)
	}
	install("", "")
	want := slices.Concat([]string{"/usr/local/bin/quorate"}, strings.Fields(server)[1:], []string{"--data-dir", dataDir})
	if got := h.process(t, "cmdline"); !slices.Equal(got, want) {
		t.Fatalf("command line:\n got %q\nwant %q", got, want)
	}
	env := h.process(t, "environ")
	for _, variable := range []string{"QUORATE_TOKEN=" + token, "QUORATE_AGENT_TOKEN=agent-" + token, "CONTAINERD_NOTE=" + awkward} {
		if !slices.Contains(env, variable) || slices.Contains(env, "UNRELATED=1") {
			t.Fatalf("expected %q, and not UNRELATED, in %q", variable, env)
		}
	}
	wantEqual(t, "mode", h.run(t, "stat -c %a "+h.envFile()), "600")
	wantEqual(t, "files with the token", h.run(t, "grep -rl \"pass'word\" /etc /usr/local/bin"), h.envFile())

	pid := h.mainPID(t)
	for _, rerun := range []struct {
		env, flags string
		restarts   bool
	}{
		{"", "", false},
		{"INSTALL_QUORATE_SKIP_DOWNLOAD=true", "", false},
		{"", "--debug", true},
		{"NO_PROXY=a", "--debug", true},
		{"INSTALL_QUORATE_SKIP_START=true", "", false},
		{"", "", true}, // owed by the run before
		{"INSTALL_QUORATE_FORCE_RESTART=true", "", true},
	} {
		install(rerun.env, rerun.flags)
		before := pid
		if pid = h.mainPID(t); (pid != before) != rerun.restarts {
			t.Fatalf("%+v: the PID went from %s to %s", rerun, before, pid)
		}
	}
	h.run(t, "echo >>/opt/release/quorate")
	if install("", ""); h.mainPID(t) == pid {
		t.Fatal("a new binary restarted nothing")
	}

	pid = h.mainPID(t)
	wantPhrase(t, h.refuses(t, "last voter", "quorate-uninstall.sh --yes"), "--force")
	wantEqual(t, "PID", h.mainPID(t), pid)
	h.run(t, `touch "$1/not-ours"; quorate-uninstall.sh --force`, dataDir)
	h.wantUninstalled(t)
	wantEqual(t, "left in the data dir", h.run(t, `ls -A "$1"`, dataDir), "not-ours")
}

func testFailedStart(t *testing.T, h *host, server string) {
	wantPhrase(t, h.refuses(t, "quorate exited", server+" --node-taint nonsense"), "KEY[=VALUE]:EFFECT")
	// Nothing listens on that port of the hub.
	out := h.refuses(t, "not ready after 3 s", "INSTALL_QUORATE_START_TIMEOUT=3 "+server+" --token secret --server https://"+hubIP+":9345")
	wantPhrase(t, out, harness.LogUnreachable)
	h.run(t, "quorate-uninstall.sh --yes")
	h.wantUninstalled(t)
}

func testConfiguredDataDir(t *testing.T, h *host, server string) {
	const dropIn = "/etc/quorate/config.yaml.d/10-data.yaml"
	h.run(t, `mkdir -p /etc/quorate/config.yaml.d; echo "data-dir: /srv/overridden" >/etc/quorate/config.yaml`)
	h.run(t, `echo '{data-dir: "/srv/my data"}' >`+dropIn+"; "+server)
	// The script cannot read that form, and must not conclude that there is no member.
	h.refuses(t, "give --data-dir", "quorate-uninstall.sh --yes")
	h.refuses(t, "last voter", "quorate-uninstall.sh --yes --data-dir '/srv/my data'")
	h.run(t, `echo 'data-dir: "/srv/my data" # large disk' >`+dropIn)
	h.refuses(t, "last voter", "quorate-uninstall.sh --yes")

	h.run(t, "mkdir /srv/volume '/srv/my data/server/a b'; touch /srv/volume/precious; mount --bind /srv/volume '/srv/my data/server/a b'")
	h.refuses(t, "still mounted", "quorate-uninstall.sh --force")
	h.run(t, "test -e /srv/volume/precious; umount '/srv/my data/server/a b'; quorate-uninstall.sh --yes; test ! -e '/srv/my data'")
	h.wantUninstalled(t)
}
