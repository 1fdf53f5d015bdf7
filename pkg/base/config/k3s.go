package config

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const (
	ownRuntime = "remove the setting, or set up a runtime of your own and give --container-runtime-endpoint"
	noPulls    = "its own images are built in; remove the setting, and set mirrors in registries.yaml"
	viaKubelet = "remove the setting and pass it with --kubelet-arg"
	onlyEtcd   = "embedded etcd is the only datastore; remove the setting and use --cluster-init or --server"
	noCloud    = "there is no built-in cloud controller; remove the setting and deploy your provider's"
	noTunnel   = "there are no tunnels between hosts; remove the setting and give --node-ip an address that the others can reach"
	noMirror   = "there is no embedded registry; remove the setting and run a registry of your own"
	noEncrypt  = "remove the setting and pass --kube-apiserver-arg encryption-provider-config=FILE"
)

// k3sSettings are the K3s flags that quorate lacks. None is ever ignored: each is
// refused, unless its value asks for what is already true.
var k3sSettings = slices.Concat(
	addonSwitches(),
	switchesOff("cloud-controller", ""),
	switchesOff("traefik", "there is no ingress controller"),
	lacks(scalar, "charts are installed without Jobs; remove the setting", "helm-job-image"),
	lacks(verbatimList, noCloud, "kube-cloud-controller-manager-arg", "kube-cloud-controller-arg"),
	lacks(scalar, "the load balancer runs no Pods; remove the setting", "servicelb-namespace"),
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
	lacks(scalar, noEncrypt, "secrets-encryption-provider").but("secretbox"),
	lacks(scalar, "snapshots are not taken through the API; remove the setting", "etcd-snapshot-restrictions"),
	lacks(scalar, "a restore could not read a Secret of the cluster that it restores; remove the setting and put the --etcd-s3-* settings in config.yaml",
		"etcd-s3-config-secret"),
	lacks(verbatimList, "remove the setting and give the host's addresses with --node-ip", "node-internal-dns", "node-external-dns"),
	lacks(toggle, noTunnel, "flannel-external-ip").but("false"),
	lacks(scalar, "remove the setting; for another network, give --flannel-backend none and deploy it", "flannel-conf", "flannel-cni-conf"),
	lacks(toggle, ownRuntime, "docker", "selinux", "nonroot-devices", "disable-default-registry-endpoint").but("false"),
	lacks(scalar, noPulls, "system-default-registry"),
	lacks(verbatimList, noPulls, "airgap-extra-registry"),
	lacks(toggle, "quorate brings no system tools; remove the setting and run `quorate check-config`", "prefer-bundled-bin").but("false"),
	lacks(scalar, viaKubelet, "image-service-endpoint", "image-credential-provider-bin-dir", "image-credential-provider-config"),
)

// switchesOff makes the setting disable-NAME, for a part that quorate lacks. False is K3s's default, which
// generated config files spell out, so it is accepted too. It gets a warning, if there is a consequence.
func switchesOff(name, consequence string) table {
	name = "disable-" + name
	return table{{name: name, foreign: true, binding: binding{toggle, func(d *draft, text string) error {
		off, err := parseBool(text)
		if err == nil && !off && consequence != "" {
			d.Warnings = append(d.Warnings, fmt.Sprintf("%s is false, but quorate does not have that part: %s unless you deploy your own", name, consequence))
		}
		return err
	}}}}
}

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
