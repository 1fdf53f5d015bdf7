package install

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/k3sdata"
)

// standIn installs a unit as K3s's installer writes it. Its program runs kine, the API server,
// and what K3s leaves behind when it stops: a container, mounts, links and rules.
const standIn = `
mkdir /srv/kubelet
ln -s /srv/kubelet /var/lib/kubelet
mkdir -p /var/lib/rancher /etc/rancher/k3s/config.yaml.d
cp -r /k3s /var/lib/rancher/k3s
printf 'service-cidr: 10.53.0.0/16\nkube-apiserver-arg: [audit-policy-file=/var/lib/rancher/k3s/server/audit.yaml]\n' >/etc/rancher/k3s/config.yaml
echo 'kube-apiserver-arg+: [audit-log-path=/var/lib/rancher/k3s/server/logs/audit.log]' >/etc/rancher/k3s/config.yaml.d/audit.yaml
printf 'apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: None}]\n' >/var/lib/rancher/k3s/server/audit.yaml
echo 'mirrors: {}' >/etc/rancher/k3s/registries.yaml
chown -R 1000:2000 /var/lib/rancher/k3s/storage/pvc-*
cat >/usr/local/bin/k3s <<'PROGRAM'
#!/bin/bash
mkdir -p '/var/lib/kubelet/pods/a/my volume'
mount --bind /var/lib/rancher/k3s/storage/pvc-* '/var/lib/kubelet/pods/a/my volume'
ip link add cni0 type bridge
iptables -N KUBE-SERVICES && iptables -A FORWARD -j KUBE-SERVICES
container='trap "echo , stopped in order >>/var/lib/kubelet/pods/a/my\ volume/note; exit" TERM; sleep 1001 & wait'
(exec -a /var/lib/rancher/k3s/data/0123/bin/containerd-shim-runc-v2 sh -c 'sh -c "$0" & wait; ` + forking + `' "$container" -address /run/k3s/containerd/containerd.sock) &
mapfile -t kine </etc/stand-in/kine
mapfile -t api </etc/stand-in/api
/kine "${kine[@]}" &
programs=$!
"${api[@]}" &
trap "kill -KILL $programs $!; wait $programs $!; exit" TERM
wait
PROGRAM
chmod +x /usr/local/bin/k3s
mkdir /etc/stand-in
printf '%s\n' "$2" >/etc/stand-in/kine
printf '%s\n' "$3" >/etc/stand-in/api
printf "K3S_NODE_NAME='a'\nHTTPS_PROXY='http://me:pa\$\$@proxy.invalid:3128'\n" >/etc/systemd/system/k3s.service.env
cat >/etc/systemd/system/k3s.service <<UNIT
[Service]
EnvironmentFile=-/etc/default/%N
EnvironmentFile=-/etc/systemd/system/k3s.service.env
KillMode=process
ExecStart=/usr/local/bin/k3s \\
    server \\
	'--node-ip' \\
	'$1' \\
	'--kube-scheduler-arg=feature-gates=A=true, B=true' \\
	'--selinux' \\

[Install]
WantedBy=multi-user.target
UNIT
iptables -A FORWARD -s 172.17.0.0/16 -j ACCEPT
systemctl enable --now k3s
`

func TestTakeover(t *testing.T) {
	n, cluster := newNetwork(t), harness.New(t)
	cluster.UseFailpoints(t)
	maker := cluster.Add(t, harness.EtcdAndAPI)
	data := &k3sdata.Cluster{Binary: maker.Binary, Store: "kine", Version: "v1.36.1+k3s1", Emulated: "1.36", IP: maker.IP}
	data.Start(t)
	data.Kill()
	binary, err := filepath.Abs(maker.Binary)
	if err == nil {
		err = os.Remove(data.Path("server/db/state.db-shm"))
	}
	if err != nil {
		t.Fatal(err)
	}
	h := n.boot(t, "solo", systemd, "--bind-ro", data.Dir+":/k3s", "--bind-ro", harness.Tool(t, "kine")+":/kine", "--bind-ro", binary+":/opt/new/quorate")
	const home = "/var/lib/rancher/k3s"
	data.Binary = "/opt/new/quorate"
	local := netip.MustParseAddr("127.0.0.1")
	api := append(data.APIServer(home, local), "--advertise-address="+h.ip)
	h.run(t, standIn, h.ip, strings.Join(k3sdata.Kine(home, local), "\n"), strings.Join(api, "\n"))
	const (
		kubectl  = "/opt/new/quorate kubectl --kubeconfig " + home + "/k3s.yaml --server https://127.0.0.1:6443 "
		takeover = "/opt/new/quorate takeover k3s --without selinux" + noPods
		// fingerprint leaves out the volume, to which the container writes as it stops.
		fingerprint = "cd " + home + "; find server agent -type f -exec sha256sum {} + | sort | sha256sum"
	)
	k3sServes := func(t *testing.T) {
		h.await(t, "K3s serves", "systemctl is-active k3s && ! systemctl is-active quorate && "+kubectl+"get configmap/mine")
		wantEqual(t, "enabled", h.run(t, "systemctl is-enabled k3s; ls /etc/quorate 2>/dev/null || true"), "enabled")
	}
	killedAt := func(t *testing.T, failpoint, command string) {
		h.run(t, `mkdir -p /run/failpoints; touch "/run/failpoints/$1"; ! QUORATE_FAILPOINTS=/run/failpoints `+command+`; test ! -e "/run/failpoints/$1"`, failpoint)
	}
	k3sServes(t)

	harness.Step(t, "a check reads the unit and its files", func(t *testing.T) {
		h.refuses(t, "--without selinux", "/opt/new/quorate takeover k3s --check")
		out := h.run(t, takeover+" --check")
		for _, phrase := range []string{"from SQLite", "Your manifests: mine.yaml", "/etc/quorate/registries.yaml", "Nothing blocks"} {
			wantPhrase(t, out, phrase)
		}
		k3sServes(t)
	})
	harness.Step(t, "a full disk changes nothing", func(t *testing.T) {
		h.run(t, "mkdir /small; mount -t tmpfs -o size=64k tmpfs /small")
		h.refuses(t, "Make room", takeover+" --data-dir /small/quorate")
		h.refuses(t, "a disk is full", "TMPDIR=/small "+takeover)
		wantEqual(t, "files", h.run(t, "ls -A /small"), "")
		k3sServes(t)
	})
	harness.Step(t, "one that is killed halfway is rolled back", func(t *testing.T) {
		killedAt(t, "takeover-filled", takeover)
		killedAt(t, "rollback-stopped", takeover+" --rollback")
		h.refuses(t, "a rollback was interrupted", takeover)
		h.run(t, takeover+" --rollback")
		k3sServes(t)
	})
	harness.Step(t, "a rollback leaves no container suspended", func(t *testing.T) {
		const suspended = "ps -eo state= | grep -q T"
		killedAt(t, "takeover-suspended", takeover)
		h.run(t, suspended+"; "+takeover+" --rollback; ! "+suspended)
		k3sServes(t)
	})
	harness.Step(t, "a K3s that had been stopped is not started by a failure", func(t *testing.T) {
		h.run(t, "systemctl disable --now k3s; ln -s nowhere "+home+"/server/manifests/broken.yaml")
		h.refuses(t, "stays stopped", takeover)
		h.run(t, "! systemctl is-active k3s && ! ls /var/lib/quorate/* && rm "+home+"/server/manifests/broken.yaml && systemctl enable --now k3s")
		k3sServes(t)
	})

	var before string
	harness.Step(t, "or is run again", func(t *testing.T) {
		killedAt(t, "takeover-installed", takeover)
		h.run(t, kubectl+"create configmap last-write")
		killedAt(t, "takeover-stopped", takeover)
		before = h.run(t, fingerprint)
		killedAt(t, "takeover-suspended", takeover)
		killedAt(t, "takeover-converted", takeover)
		killedAt(t, "takeover-written", takeover)
		h.run(t, "cd /var/lib/quorate/from-k3s/server; mv audit.yaml sound.yaml; echo 'kind: Other' >audit.yaml")
		h.refuses(t, "kube-apiserver does not stay up", takeover)
		h.run(t, "cd /var/lib/quorate/from-k3s/server; mv sound.yaml audit.yaml")
		wantPhrase(t, h.run(t, takeover), "This host runs quorate now")
		h.run(t, kubectl+"get configmap/last-write secret/key-0; "+takeover)
		wantEqual(t, "units", h.run(t, "systemctl is-enabled k3s quorate | xargs"), "disabled enabled")
		wantEqual(t, "leftovers", h.run(t, "set +e; pgrep -ax 'sleep|tail'; grep kubelet /proc/mounts; ls /sys/class/net | grep cni; iptables -S | grep -v -- -P"), "-A FORWARD -s 172.17.0.0/16 -j ACCEPT")
		wantEqual(t, "volume", h.run(t, "cd /var/lib/quorate/storage/pvc-*; stat -c %u:%g .; cat note"), "1000:2000\nfrom K3s"+strings.Repeat(", stopped in order\n", 3)+", stopped in order")
		wantPhrase(t, h.run(t, "cat /etc/quorate/config.yaml"), "feature-gates=A=true, B=true")
		wantPhrase(t, h.run(t, "cat /proc/$1/environ", h.mainPID(t)), "me:pa$$@proxy.invalid")
	})
	harness.Step(t, "a rollback names the writes that it loses", func(t *testing.T) {
		h.run(t, kubectl+"create configmap under-quorate; "+kubectl+"delete secret key-1")
		wantEqual(t, "K3s's data", h.run(t, fingerprint), before)
		out := h.run(t, "quorate takeover k3s --rollback")
		wantPhrase(t, out, "default/under-quorate")
		wantPhrase(t, out, "secrets deleted: default/key-1")
		k3sServes(t)
		h.run(t, kubectl+"get secret/key-1; test -d /var/lib/quorate.rolled-back-*/server/db/etcd/member")
	})
	harness.Step(t, "after a commit, K3s's files can go", func(t *testing.T) {
		h.refuses(t, "no takeover is under way", takeover+" --commit")
		h.run(t, takeover+"; quorate takeover k3s --commit; rm -r /var/lib/rancher /etc/rancher; systemctl restart quorate")
		h.refuses(t, "was committed", "quorate takeover k3s --rollback")
		wantPhrase(t, h.run(t, `cat "$(kubectl get pv/pvc-1 -o jsonpath={.spec.local.path})/note"`), "from K3s")
	})
}
