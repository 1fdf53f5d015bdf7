package config

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const (
	noPods      = "this version runs no Pods; remove the setting"
	noSnapshots = "this version takes no snapshots; remove the setting and run `quorate etcdctl snapshot save FILE`"
	noReset     = "this version cannot restore a snapshot; remove the setting, and --cluster-reset keeps this member's own data"
	onlyEtcd    = "embedded etcd is the only datastore; remove the setting and use --cluster-init or --server"
	noCloud     = "there is no built-in cloud controller; remove the setting and deploy your provider's"
	noTunnel    = "there are no tunnels between hosts; remove the setting and give --node-ip an address that the others can reach"
	noMirror    = "there is no embedded registry; remove the setting and run a registry of your own"
	noEncrypt   = "remove the setting and pass --kube-apiserver-arg encryption-provider-config=FILE"
)

// k3sSettings are the K3s flags that quorate lacks. None is ever ignored: each is
// refused, unless its value asks for what is already true.
var k3sSettings = slices.Concat(
	lacks(commaList, "it ships no add-on of that name; remove the name", "disable").
		but("coredns", "servicelb", "traefik", "local-storage", "metrics-server", "runtimes"),
	lacks(toggle, "there is no Helm controller; remove the setting and run helm yourself", "disable-helm-controller").but("true"),
	lacks(scalar, "there is no Helm controller; remove the setting and run helm yourself", "helm-job-image"),
	lacks(toggle, "NetworkPolicy is not enforced; remove the setting and deploy a network plugin that does it",
		"disable-network-policy").but("true"),
	lacks(toggle, noCloud, "disable-cloud-controller").but("true"),
	lacks(verbatimList, noCloud, "kube-cloud-controller-manager-arg", "kube-cloud-controller-arg"),
	lacks(scalar, "there is no load balancer; remove the setting and deploy your own", "servicelb-namespace"),
	lacks(scalar, "there is no storage provisioner; remove the setting and deploy your own", "default-local-storage-path"),
	lacks(scalar, noTunnel, "egress-selector-mode").but("disabled"),
	lacks(scalar, noTunnel, "vpn-auth", "vpn-auth-file"),
	lacks(toggle, "certificates never gain names from requests; remove the setting and list the names with --tls-san",
		"tls-san-security").but("true"),
	lacks(scalar, "remove the setting and use --https-listen-port", "apiserver-port"),
	lacks(scalar, "remove the setting and use --bind-address", "apiserver-bind-address"),
	lacks(toggle, "remove the setting; --disable-agent needs no root", "rootless").but("false"),
	lacks(toggle, "metrics are always served on the server API, behind a token; remove the setting", "supervisor-metrics").but("true"),
	lacks(toggle, "remove the setting and pass --etcd-arg enable-pprof", "enable-pprof").but("false"),
	lacks(toggle, noMirror, "embedded-registry").but("false"),

	lacks(scalar, onlyEtcd, "datastore-endpoint", "datastore-cafile", "datastore-certfile", "datastore-keyfile"),
	lacks(toggle, onlyEtcd, "kine-tls").but("false"),
	lacks(toggle, noEncrypt, "secrets-encryption").but("false"),
	lacks(scalar, noEncrypt, "secrets-encryption-provider"),
	lacks(scalar, noReset, "cluster-reset-restore-path"),

	lacks(toggle, noSnapshots, "etcd-disable-snapshots").but("true"),
	lacks(toggle, noSnapshots, "etcd-snapshot-compress", "etcd-s3", "etcd-s3-skip-ssl-verify", "etcd-s3-insecure").but("false"),
	lacks(scalar, noSnapshots, "etcd-snapshot-name", "etcd-snapshot-schedule-cron", "etcd-snapshot-retention",
		"etcd-snapshot-dir", "etcd-snapshot-reconcile-interval", "etcd-snapshot-restrictions",
		"etcd-s3-endpoint", "etcd-s3-endpoint-ca", "etcd-s3-access-key", "etcd-s3-secret-key", "etcd-s3-session-token",
		"etcd-s3-bucket", "etcd-s3-bucket-lookup-type", "etcd-s3-region", "etcd-s3-folder", "etcd-s3-timeout",
		"etcd-s3-retention", "etcd-s3-proxy", "etcd-s3-config-secret"),

	lacks(toggle, noPods, "disable-kube-proxy").but("true"),
	lacks(scalar, noPods, "flannel-backend").but("none"),
	lacks(verbatimList, noPods, "kubelet-arg", "kube-proxy-arg", "node-internal-dns", "node-external-dns", "airgap-extra-registry"),
	lacks(toggle, noPods, "flannel-ipv6-masq", "flannel-external-ip", "docker", "selinux", "protect-kernel-defaults",
		"prefer-bundled-bin", "nonroot-devices", "disable-default-registry-endpoint").but("false"),
	lacks(scalar, noPods, "flannel-iface", "flannel-conf", "flannel-cni-conf", "container-runtime-endpoint",
		"image-service-endpoint", "default-runtime", "snapshotter", "pause-image", "private-registry",
		"system-default-registry", "resolv-conf", "image-credential-provider-bin-dir", "image-credential-provider-config"),
)

// lacks makes settings that refuse every value. The value is not repeated, since
// some of them are credentials.
func lacks(k kind, remedy string, names ...string) table {
	var t table
	for _, name := range names {
		t = append(t, setting{name: name, foreign: true, binding: binding{k, func(*draft, string) error {
			return fmt.Errorf("quorate does not support this K3s setting: %s", remedy)
		}}})
	}
	return t
}

// but lets the settings of t accept the given values.
func (t table) but(accepted ...string) table {
	for i, s := range t {
		t[i].set = func(d *draft, text string) error {
			if on, err := parseBool(text); err == nil && s.kind == toggle {
				text = strconv.FormatBool(on)
			}
			if slices.Contains(accepted, text) {
				return nil
			}
			return fmt.Errorf("%w (accepted: %s)", s.set(d, text), strings.Join(accepted, ", "))
		}
	}
	return t
}
