package install

import (
	"testing"

	"quorate.dev/quorate/tests/harness"
)

func TestUninstallAndBackups(t *testing.T) {
	const server = "/var/lib/quorate/server"
	h := newNetwork(t).boot(t, "solo", systemd)
	h.run(t, unpack)
	install := "/opt/release/install.sh --token secret --node-ip " + h.ip + etcdOnly
	// A snapshot, and a folder such as a rejoin leaves.
	const backUp = "; quorate etcd-snapshot save --name precious; mkdir -p " + server + "/db/etcd-backup-1/member"

	harness.Step(t, "it names them before it changes anything, and asks at a terminal", func(t *testing.T) {
		h.run(t, install+backUp)
		pid := h.mainPID(t)
		h.refuses(t, "last voter", "quorate-uninstall.sh --yes")
		out := h.refuses(t, "no terminal to ask at; give --yes", "quorate-uninstall.sh")
		wantPhrase(t, out, "deletes the backups: "+server+"/db/snapshots")
		wantPhrase(t, out, "deletes the moved-aside data: "+server+"/db/etcd-backup-1")
		wantPhrase(t, out, server+"/token")
		h.refuses(t, "nothing was changed", "echo n | script -qec quorate-uninstall.sh /dev/null")
		h.refuses(t, "last voter", "echo y | script -qec quorate-uninstall.sh /dev/null")
		h.refuses(t, "is being deleted", "quorate-uninstall.sh --force --keep-backups /etc/quorate/kept")
		h.refuses(t, "is being deleted", "quorate-uninstall.sh --force --keep-backups /var/lib/quorate/kept")
		h.refuses(t, "is being deleted", "quorate-uninstall.sh --force --keep-backups /var/lib/quorate")
		wantEqual(t, "PID", h.mainPID(t), pid)
	})

	harness.Step(t, "what --keep-backups keeps can be restored", func(t *testing.T) {
		h.run(t, "cd /srv; quorate-uninstall.sh --force --keep-backups 'my copy'")
		h.wantUninstalled(t)
		h.run(t, `cd '/srv/my copy'/*; test -d etcd-backup-1/member
			/opt/release/quorate server --data-dir /srv/restored --token-file token --node-ip `+h.ip+etcdOnly+
			` --cluster-reset --cluster-reset-restore-path "$PWD"/snapshots/precious-*`)
	})

	harness.Step(t, "beyond links and mounts, only quorate's data goes and backups stay", func(t *testing.T) {
		h.run(t, install+backUp+`; systemctl stop quorate; cd `+server+`
			mv db /srv/db; ln -s /srv/db db; touch /srv/db/not-ours
			mv db/etcd /srv/etcd; mkdir db/etcd; mount --bind /srv/etcd db/etcd`)
		out := h.run(t, "quorate-uninstall.sh --force --timeout 1s")
		wantPhrase(t, out, "keeps the backups: /srv/db/snapshots")
		wantPhrase(t, out, "Kept the folder /srv/db and what else is in it")
		h.wantUninstalled(t)
		wantEqual(t, "left on the mounted disk", h.run(t, "ls -A /srv/etcd"), "")
		wantEqual(t, "left on the linked disk", h.run(t, "ls -A /srv/db | xargs"), "etcd not-ours snapshots")
		h.run(t, "ls /srv/db/snapshots/precious-*")
	})
}
