package install

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"quorate.dev/quorate/tests/harness"
)

const clusterToken = "a-secret-of-this-cluster"

// One cluster serves every source and both init systems, as each start of an API server is dear.
func TestCluster(t *testing.T) {
	n := newNetwork(t)
	archive := n.boot(t, "archive", systemd)
	deb := n.boot(t, "deb", systemd)
	git := n.boot(t, "git", systemd, toolchainAndRepository(t)...)
	openrc := n.boot(t, "openrc", openRC)
	all := []*host{archive, deb, git, openrc}
	join := func(h *host) string {
		return fmt.Sprintf(" server --server https://%s:9345 --token %s --node-ip %s%s", archive.ip, clusterToken, h.ip, etcdOnly)
	}

	harness.Step(t, "install from the archive", func(t *testing.T) {
		archive.run(t, unpack+"; /opt/release/install.sh --cluster-init -t "+clusterToken+" --node-ip "+archive.ip+noPods)
		// The script has waited, so the API answers at once.
		wantEqual(t, "/readyz", archive.run(t, "kubectl get --raw /readyz"), "ok")
		archive.wantUnitSettings(t, "quorate")
		wantEqual(t, "enabled", archive.property(t, "UnitFileState"), "enabled")
		wantEqual(t, "etcdctl", archive.run(t, "command -v etcdctl"), "/usr/bin/etcdctl")
	})
	harness.Step(t, "install from the deb", func(t *testing.T) {
		deb.run(t, "dpkg --install /dist/*.deb")
		wantEqual(t, "state", deb.property(t, "ActiveState")+" "+deb.property(t, "UnitFileState"), "inactive disabled")
		deb.wantUnitSettings(t, "quorate")
		deb.wantUnitSettings(t, "quorate-agent")
		config := fmt.Sprintf("server: https://%s:9345\ntoken: %s\nnode-ip: %s\n", archive.ip, clusterToken, deb.ip)
		for flag := range strings.FieldsSeq(noPods) {
			config += strings.TrimPrefix(flag, "--") + ": true\n"
		}
		deb.run(t, `printf %s "$1" >/etc/quorate/config.yaml; systemctl enable --now quorate`, config)
	})
	harness.Step(t, "the journal has priorities", func(t *testing.T) {
		deb.await(t, "a warning shows as one", "journalctl -u quorate -p warning..warning -o cat | grep '^time=.*bare password'")
		deb.await(t, "and other lines do not", "journalctl -u quorate -p info..info -o cat | grep '^time=.*quorate is ready'")
	})
	harness.Step(t, "install from a git URL", func(t *testing.T) {
		git.run(t, buildEnv+"INSTALL_QUORATE_GIT_URL=file:///repository sh -s -- </repository/install.sh"+join(git))
	})
	harness.Step(t, "a checkout of the same code builds and restarts nothing", func(t *testing.T) {
		pid := git.mainPID(t)
		// Go does not link again over a binary that is up to date.
		git.run(t, "git clone -q /repository /root/src; mkdir /root/src/bin; cp /usr/local/bin/quorate /root/src/bin")
		wantPhrase(t, git.run(t, buildEnv+"/root/src/install.sh"+join(git)), "Building in /root/src")
		wantEqual(t, "PID", git.mainPID(t), pid)
	})
	harness.Step(t, "install under OpenRC", func(t *testing.T) {
		openrc.run(t, unpack+"; /opt/release/install.sh"+join(openrc))
		wantPhrase(t, openrc.run(t, "rc-update show default"), "quorate")
	})
	for _, h := range all {
		harness.Step(t, "remove and rejoin "+h.name, func(t *testing.T) { playRemoval(t, h, all) })
	}

	harness.Step(t, "an upgrade of the deb restarts nothing, and its removal keeps data and member", func(t *testing.T) {
		pid, before := deb.mainPID(t), archive.awaitVoters(t, all...)
		deb.run(t, "dpkg --install /dist/*.deb")
		wantEqual(t, "PID", deb.mainPID(t), pid)
		deb.run(t, "dpkg --purge quorate; test -d /var/lib/quorate/server/db/etcd/member; test ! -e /usr/bin/quorate; ! pgrep quorate")
		wantEqual(t, "links to the unit", deb.run(t, "find /etc/systemd -name 'quorate*'"), "")
		wantEqual(t, "member", archive.awaitVoters(t, all...)[deb.name].id, before[deb.name].id)
	})
	harness.Step(t, "uninstall stops where it would cost the quorum", func(t *testing.T) {
		// Two of four run, so no change is possible.
		git.run(t, "quorate-killall.sh")
		pid := openrc.mainPID(t)
		openrc.refuses(t, "--force", "quorate-uninstall.sh --yes --timeout 2s")
		wantEqual(t, "PID", openrc.mainPID(t), pid)
		git.run(t, "systemctl start quorate")
		archive.await(t, "the member of the deb is removed", "quorate member remove deb")
	})
	harness.Step(t, "uninstall takes the member out", func(t *testing.T) {
		openrc.run(t, "quorate-uninstall.sh --yes")
		openrc.wantUninstalled(t)
		archive.awaitVoters(t, archive, git)
	})
	harness.Step(t, "uninstall accepts a member that is out already", func(t *testing.T) {
		archive.run(t, "quorate member remove git")
		git.run(t, "systemctl stop quorate; quorate-uninstall.sh --yes")
		git.wantUninstalled(t)
		archive.awaitVoters(t, archive)
	})
	harness.Step(t, "install a witness, and uninstall it", func(t *testing.T) {
		git.run(t, buildEnv+"/root/src/install.sh witness --node-name w --data-dir /srv/witness --server https://$1:9345 --node-ip $2 --token $3",
			archive.ip, git.ip, archive.run(t, "cat /var/lib/quorate/server/agent-token"))
		archive.run(t, `kubectl patch etcdcluster/default --type=merge -p '{"spec": {"witness": {"name": "w"}}}'`)
		git.await(t, "the servers know it", "systemctl show --property StatusText quorate-witness | grep 'names this witness'")
		git.run(t, "test ! -e /usr/local/bin/kubectl; ! grep K10 /etc/systemd/system/quorate-witness.service")
		git.run(t, "quorate-witness-uninstall.sh --yes; test ! -e /srv/witness")
		git.wantUninstalled(t)
	})
}

// playRemoval does what an operator does, on the host that is to lose its member.
func playRemoval(t *testing.T, h *host, all []*host) {
	others := slices.DeleteFunc(slices.Clone(all), func(other *host) bool { return other == h })
	old, pid := h.awaitVoters(t, all...)[h.name], h.mainPID(t)
	// The deb links nothing.
	kubectl := "kubectl"
	if h.name == "deb" {
		kubectl = "quorate kubectl"
	}
	awaitAnnotation := func(key, value string) {
		t.Helper()
		h.await(t, key+" is "+value, `got=$(`+kubectl+` get node "$1" -o "jsonpath={.metadata.annotations.$2}"); echo "$got"; test "$got" = "$3"`,
			h.name, strings.ReplaceAll(key, ".", `\.`), value)
	}
	awaitAnnotation(harness.AnnotationMemberName, old.name)

	h.run(t, kubectl+" annotate node "+h.name+" "+harness.AnnotationRemove+"=true")
	others[0].awaitVoters(t, others...)
	h.awaitVoters(t, others...)
	awaitAnnotation(harness.AnnotationRemovedName, old.name)

	restart := "systemctl restart quorate"
	if h.init == systemd {
		h.await(t, "the status explains the removal", `systemctl show --property StatusText quorate | grep "$1 was removed.*to rejoin"`, old.name)
		wantEqual(t, "state", h.property(t, "ActiveState"), "active")
		wantEqual(t, "NRestarts", h.property(t, "NRestarts"), "0")
	} else {
		restart = "rc-service quorate restart"
		h.await(t, "the log explains the removal", `grep "$1" /var/log/quorate.log`, old.name+" "+harness.LogRemoved)
		wantPhrase(t, h.run(t, "rc-service quorate status"), "started")
	}
	wantEqual(t, "PID", h.mainPID(t), pid)

	h.run(t, restart)
	fresh := h.awaitVoters(t, all...)[h.name]
	if fresh.name == old.name || fresh.id == old.id {
		t.Fatalf("rejoined as %v, which is too like %v", fresh, old)
	}
	awaitAnnotation(harness.AnnotationMemberName, fresh.name)
	awaitAnnotation(harness.AnnotationRemove, "false")
}

type member struct{ id, name string }

// awaitVoters waits until Debian's etcdctl, with its default endpoint, lists
// these hosts as voters and nobody else. It returns their members by host name.
func (h *host) awaitVoters(t *testing.T, voters ...*host) (members map[string]member) {
	t.Helper()
	var want []string
	for _, v := range voters {
		want = append(want, v.name)
	}
	slices.Sort(want)
	harness.Eventually(t, fmt.Sprintf("%s lists the voters %v", h.name, want), func(ctx context.Context) error {
		out, err := h.try(ctx, "cd /var/lib/quorate/server/tls/etcd; /usr/bin/etcdctl --cacert server-ca.crt --cert client.crt --key client.key member list")
		if err != nil {
			return err
		}
		members = map[string]member{}
		lines := harness.Lines(out)
		for _, line := range lines {
			if f := strings.Split(line, ", "); len(f) == 6 && f[1] == "started" && f[5] == "false" {
				members[harness.Member{Name: f[2]}.Node()] = member{id: f[0], name: f[2]}
			}
		}
		return harness.Expect(len(lines) == len(want) && slices.Equal(slices.Sorted(maps.Keys(members)), want), "%s", out)
	})
	return members
}

// buildEnv points a host's builds at the caches that toolchainAndRepository lends it.
const buildEnv = "PAYLOAD=no GOCACHE=/go/cache GOMODCACHE=/go/modules GOPROXY=off "

// toolchainAndRepository commits the working tree to a new repository, and returns
// the options that lend it to a host, with this machine's Go so that a build only links.
func toolchainAndRepository(t *testing.T) []string {
	t.Helper()
	repository := t.TempDir()
	mustLocal(t, "bash", "-ec", `set -o pipefail
		git ls-files -z --cached --others --exclude-standard | tar -c --null --ignore-failed-read -T - | tar -xo -C "$1"
		cd "$1"
		export GIT_CONFIG_GLOBAL=/dev/null
		git init -q
		git add .
		git -c user.name=test -c user.email=test@example.com commit -qm "The working tree"`, "bash", repository)
	dirs := harness.Lines(mustLocal(t, "go", "env", "GOROOT", "GOCACHE", "GOMODCACHE"))
	return []string{
		"--bind-ro", repository + ":/repository",
		"--bind-ro", dirs[0] + ":/usr/local/go", "--bind", dirs[1] + ":/go/cache", "--bind-ro", dirs[2] + ":/go/modules",
	}
}
