package install

import "testing"

// forking always has a child, and replaces it faster than anybody can list the processes and kill them.
const forking = `while :; do old=$!; tail -f /dev/null & kill $old; wait $old; done >/dev/null 2>&1`

// leftovers sets up what running Pods leave on a host, beside look-alikes that are
// somebody else's. Copies of sh play the shims, and sleeps their containers.
const leftovers = `
shim() {
	mkdir -p "$1/data/0123/bin"
	cp /bin/sh "$1/data/0123/bin/containerd-shim-runc-v2"
	"$1/data/0123/bin/containerd-shim-runc-v2" -c "sh -c 'sleep $3 & wait' & wait" -address "$2" >/dev/null 2>&1 &
}
shim /var/lib/quorate /run/quorate/containerd/containerd.sock 1001
/var/lib/quorate/data/0123/bin/containerd-shim-runc-v2 -c 'sleep 0 & wait; ` + forking + `' -address /run/quorate/containerd/containerd.sock >/dev/null 2>&1 &
shim /var/lib/other /run/other/containerd/containerd.sock 1002

mkdir -p /srv/volume
touch /srv/volume/precious
for point in '/var/lib/kubelet/pods/a/my volume' /run/quorate/containerd/task/rootfs /run/quorate-other; do
	mkdir -p "$point"
	mount -t tmpfs tmpfs "$point"
	mkdir "$point/inner"
	mount --bind /srv/volume "$point/inner"
done
for namespace in cni-1234 other; do ip netns add $namespace; done
for link in cni0 flannel.1 flannel-v6.1 bwp0123 other0; do ip link add $link type bridge; done
for table in 'ip quorate' 'ip kube-proxy' 'ip6 kube-proxy' 'ip flannel-ipv4' 'ip6 flannel-ipv6' 'ip cni_hostport' 'ip6 cni_hostport' 'ip other'; do
	nft add table $table
done
iptables -A FORWARD -s 10.42.0.0/16 -m comment --comment quorate-pods -j ACCEPT
iptables -A FORWARD -s 172.17.0.0/16 -j ACCEPT
`

func TestKillall(t *testing.T) {
	h := newNetwork(t).boot(t, "solo", systemd)
	h.run(t, unpack+"; /opt/release/install.sh --node-ip "+h.ip+etcdOnly)
	h.run(t, leftovers)
	h.await(t, "both containers run", `test "$(pgrep -cx sleep)" = 2`)

	h.run(t, "quorate-killall.sh")
	wantEqual(t, "state", h.property(t, "ActiveState"), "inactive")
	wantEqual(t, "containers", h.run(t, "ps -o args= -C sleep,tail"), "sleep 1002")
	wantEqual(t, "mounts", h.run(t, `cut -d ' ' -f 2 /proc/mounts | grep -E 'quorate|kubelet|/run/netns/' | uniq | xargs`),
		"/run/quorate-other /run/quorate-other/inner /run/netns/other")
	wantEqual(t, "links", h.run(t, "ls /sys/class/net | grep -E 'cni|flannel|bwp|other'"), "other0")
	wantEqual(t, "tables", h.run(t, "nft list tables"), "table ip other\ntable ip filter")
	wantEqual(t, "rules", h.run(t, "iptables -S FORWARD"), "-P FORWARD ACCEPT\n-A FORWARD -s 172.17.0.0/16 -j ACCEPT")
	h.run(t, "test -e /srv/volume/precious; test -d /var/lib/quorate/server/db/etcd/member")

	// With nothing left to do it still succeeds, and the deb has the same script.
	h.run(t, "quorate-killall.sh; dpkg-deb --fsys-tarfile /dist/*.deb | tar -xO ./usr/bin/quorate-killall.sh | cmp - /usr/local/bin/quorate-killall.sh")
	h.run(t, "systemctl start quorate; quorate status")
}
