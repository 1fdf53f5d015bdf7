package install

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"quorate.dev/quorate/tests/harness"
)

// These start no server: TestCluster shows that what is installed runs.
func TestSourcesAndOptions(t *testing.T) {
	h := newNetwork(t).boot(t, "solo", systemd, "--bind-ro", checkout+"/install.sh:/mnt/install.sh")
	h.run(t, unpack)
	const noStart = "export INSTALL_QUORATE_SKIP_START=true; "
	installs := func(t *testing.T, script string) {
		t.Helper()
		h.run(t, noStart+script+"; cmp /opt/release/quorate /usr/local/bin/quorate")
		wantEqual(t, "state", h.property(t, "ActiveState"), "inactive")
		h.run(t, "quorate-uninstall.sh --yes")
		h.wantUninstalled(t)
	}

	harness.Step(t, "the release describes itself", func(t *testing.T) {
		wantEqual(t, "checksums", h.run(t, "cd /dist; sha256sum -c sha256sum-*.txt | grep -c ': OK$'"), "2")
		wantEqual(t, "files", h.run(t, "ls /opt/release | xargs"), "LICENSE THIRD-PARTY-NOTICES.txt install.sh manifest.json quorate")
		wantEqual(t, "Depends", h.run(t, "dpkg-deb --field /dist/*.deb Depends"), "ca-certificates, nftables")
		var m struct {
			Format                    int
			Quorate, Kubernetes, Etcd string
		}
		if err := json.Unmarshal([]byte(h.run(t, "cat /opt/release/manifest.json")), &m); err != nil || m.Format != 1 {
			t.Fatalf("manifest %+v: %v", m, err)
		}
		wantPhrase(t, h.run(t, "/opt/release/quorate version"), fmt.Sprintf("quorate %s\nKubernetes %s+quorate\netcd %s", m.Quorate, m.Kubernetes, m.Etcd))
		for _, module := range []string{"k8s.io/kubernetes", "go.etcd.io/etcd/server/v3", "github.com/opencontainers/runc"} {
			h.run(t, `grep -q "^======== $1 v" /opt/release/THIRD-PARTY-NOTICES.txt`, module)
		}
	})
	harness.Step(t, "URL", func(t *testing.T) {
		fromURL := "INSTALL_QUORATE_ARCHIVE=http://" + hubIP + "/" + h.run(t, "cd /dist; ls *.tar.gz") + " /mnt/install.sh"
		h.refuses(t, "nothing was installed", "INSTALL_QUORATE_SHA256="+strings.Repeat("0", 64)+" "+fromURL)
		h.wantUninstalled(t)
		installs(t, "INSTALL_QUORATE_SHA256=$(grep tar.gz /dist/sha256sum-*.txt | cut -c -64) "+fromURL)
	})
	harness.Step(t, "packed archive", func(t *testing.T) {
		installs(t, "INSTALL_QUORATE_ARCHIVE=$(ls /dist/*.tar.gz) /mnt/install.sh")
	})
	harness.Step(t, "checkout without a toolchain", func(t *testing.T) {
		h.run(t, "mkdir -p /root/src/scripts /root/src/bin; cd /root/src; touch scripts/build.sh; cp /mnt/install.sh .")
		h.refuses(t, "needs Go and make", "/root/src/install.sh")
		h.run(t, "head -c 4096 /opt/release/quorate >/root/src/bin/quorate")
		h.refuses(t, "does not run here", "/root/src/install.sh")
		h.wantUninstalled(t)
		installs(t, "cp /opt/release/quorate /root/src/bin; /root/src/install.sh")
	})
	harness.Step(t, "an agent beside a named server", func(t *testing.T) {
		h.run(t, noStart+`K3S_URL=https://`+hubIP+` INSTALL_QUORATE_EXEC="--node-label 'a=b c' -t=secret" /opt/release/install.sh --debug`)
		h.wantUnitSettings(t, "quorate-agent")
		wantPhrase(t, h.run(t, "systemctl show --property ExecStart quorate-agent"), "quorate agent --node-label a=b c --debug ;")
		wantEqual(t, "variables", h.run(t, "cat /etc/systemd/system/quorate-agent.service.env"), `K3S_URL="https://`+hubIP+`"`+"\n"+`QUORATE_TOKEN="secret"`)
		wantEqual(t, "links", h.run(t, "cd /usr/local/bin; find . -type l | sort | xargs"), "./crictl ./ctr ./kubectl")

		h.run(t, "INSTALL_QUORATE_NAME=b INSTALL_QUORATE_TYPE=exec INSTALL_QUORATE_SKIP_ENABLE=true INSTALL_QUORATE_SYMLINK=force /opt/release/install.sh")
		wantEqual(t, "quorate-b", h.run(t, "systemctl show -p Type,ActiveState,UnitFileState quorate-b | sort | xargs"), "ActiveState=inactive Type=exec UnitFileState=disabled")
		wantEqual(t, "etcdctl", h.run(t, "readlink /usr/local/bin/etcdctl"), "quorate")
		wantEqual(t, "crictl", h.run(t, "readlink /usr/local/bin/crictl"), "quorate")

		h.run(t, "quorate-b-uninstall.sh --yes; quorate version; systemctl is-enabled quorate-agent; quorate-agent-uninstall.sh --yes")
		h.wantUninstalled(t)
	})
	harness.Step(t, "other folders", func(t *testing.T) {
		h.run(t, noStart+"INSTALL_QUORATE_BIN_DIR=/opt/q/bin INSTALL_QUORATE_SYSTEMD_DIR=/opt/q/units INSTALL_QUORATE_SYMLINK=skip /opt/release/install.sh")
		wantPhrase(t, h.property(t, "ExecStart"), "/opt/q/bin/quorate server ;")
		wantEqual(t, "programs", h.run(t, "ls /opt/q/bin | xargs"), "quorate quorate-killall.sh quorate-uninstall.sh")
		wantEqual(t, "left", h.run(t, "/opt/q/bin/quorate-uninstall.sh --yes >/dev/null; find /opt/q ! -type d"), "")
		h.wantUninstalled(t)
	})
}
