package config

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
)

// requireRefusal also holds every error to one line without the word SECRET.
func requireRefusal(t *testing.T, in input, want string) {
	t.Helper()
	_, err := in.load(t)
	require.ErrorContains(t, err, want)
	require.NotContains(t, err.Error(), "\n")
	require.NotContains(t, err.Error(), "SECRET")
}

func TestBadFlags(t *testing.T) {
	for args, want := range map[string]string{
		"--clutser-init":                                "unknown flag --clutser-init; did you mean --cluster-init?",
		"--tokn=SECRET":                                 "did you mean --token?",
		"--tokenSECRET":                                 "unknown flag --token...",
		"-tSECRET":                                      "write -t TOKEN",
		"--zzzzzz":                                      "unknown flag --zzzzzz; remove it",
		"--cluster-init SECRET":                         "takes true, false or no value",
		"--zzzzzz -SECRET":                              "unknown flag --zzzzzz",
		"--cluster-cidr 10.42.0.0/28":                   "give at least a /27",
		"--pause-image Pause":                           "not an image",
		"--token a SECRET":                              "unexpected argument after --token",
		"SECRET":                                        "unexpected first argument",
		"--token":                                       "--token needs a value",
		"--node-name --token=SECRET":                    "--node-name needs a value",
		"--debug=maybe":                                 "neither true nor false",
		"--config absent":                               "does not exist",
		"--token-file absent":                           "no such file",
		"--token-file K10ab::server:SECRET":             "looks like a token",
		"--token SECRET --agent-token SECRET":           "equals the server token",
		"--server http://a":                             "must start with https://",
		"--server https://u:SECRET@a":                   "--token",
		"--server https://fd00::1":                      "brackets",
		"--server https://a/b":                          "path",
		"--server https://a:70000":                      "not a port",
		"--node-name a_b":                               "not a DNS name",
		"--node-ip 0.0.0.0":                             "unicast",
		"--node-ip 192.0.2.1/24":                        "not an IP address",
		"--node-ip 192.0.2.1,192.0.2.2":                 "one IP family",
		"--node-label a/b/c=d":                          "not a label",
		"--node-taint a=b":                              "not a taint",
		"--tls-san https://a":                           "without a scheme",
		"--vmodule a":                                   "PATTERN=LEVEL",
		"--write-kubeconfig-mode 999":                   "not a file mode",
		"--write-kubeconfig-mode 420":                   "decimal",
		"--write-kubeconfig-group x":                    "no group",
		"--service-node-port-range 9-1":                 "LOW-HIGH",
		"--cluster-cidr 10.0.0.0/8":                     "overlaps --service-cidr 10.43.0.0/16",
		"--cluster-cidr fd00::/56":                      "put an IPv4 range first",
		"--service-cidr 10.1.0.0/29":                    "too small",
		"--cluster-dns 10.44.0.10":                      "outside --service-cidr",
		"--cluster-dns 10.43.0.1":                       "reserved",
		"--api-vip 127.0.0.9":                           "cannot reach",
		"--api-vip 10.43.0.9":                           "range of Pods or of Services",
		"--api-vip 192.0.2.98,192.0.2.99":               "one IP family",
		"--api-vip 192.0.2.99 --bind-address 192.0.2.7": "listens only on",
		"--api-vip-interface eth0":                      "without --api-vip",
		"--advertise-address fd00::1":                   "not IPv4",
		"--https-listen-port 2381":                      "also used by etcd",
		"--supervisor-port 6443":                        "also used by --https-listen-port",
		"--disable-etcd --cluster-init":                 "needs an etcd member",
		"--etcd-arg =SECRET":                            "NAME=VALUE",
		"--etcd-arg name=a":                             "use --node-name",
		"--etcd-arg initial-cluster-token=a":            "quorate manages",
		"--etcd-arg advertise-client-urls=a":            "use --node-ip",
		"--etcd-arg --peer-client-cert-auth":            "mutual TLS",
		"--kube-apiserver-arg secure_port=1":            "use --https-listen-port",
		"--datastore-endpoint pg://u:SECRET@a":          "--datastore-endpoint: quorate does not support this K3s setting: embedded etcd",
		"--snapshotter x":                               "give overlayfs or native",
		"--selinux":                                     "does not support",
		"--disable traefik,other":                       "accepted: helm-controller",
		"--egress-selector-mode agent":                  "accepted: disabled",

		"--disable-etcd --disable-apiserver --disable-controller-manager --disable-scheduler": "all disabled",
		"--disable flannel --flannel-backend vxlan":                                           "--disable names flannel",
		"--snapshotter native --container-runtime-endpoint /run/crio.sock":                    "do not reach the host's runtime",
	} {
		t.Run(args, func(t *testing.T) { requireRefusal(t, input{args: args}, want) })
	}
}

func TestBadFiles(t *testing.T) {
	for text, want := range map[string]string{
		"debug: true\nnode_name: a":             "config.yaml:2: unknown key node_name; did you mean node-name?",
		"# a\ntoken:SECRET":                     "config.yaml:2: this is not a setting",
		"token=SECRET: a":                       "key token runs into its value",
		"debug: true\ntoken: 'SECRET\nv: 1\n":   "config.yaml:2: broken YAML",
		"token: SECRET: a":                      "config.yaml:1: broken YAML",
		"v: 1\ntls-san:\n  - a\n b: c\nv: 2\n":  "config.yaml:4: broken YAML",
		"tls-san:\n\t- a":                       "config.yaml:2: broken YAML: the line is indented with a tab",
		"v: 1\ntoken: *SECRET":                  "config.yaml:2: broken YAML: a value starts with *",
		"```yaml\nv: 1\n```":                    "config.yaml:1: broken YAML: the line is a Markdown code fence",
		"token: !SECRET":                        "put the value in quotes",
		"token: &SECRET":                        "put the value in quotes",
		"token: “SECRET”":                       "typographic quotes",
		"token: SECRET\xe9":                     "save the file as UTF-8",
		"token: [SECRET, b]":                    "takes one value",
		"node-name: a\n  token SECRET":          "not a DNS name",
		"node-label:\n  a: b":                   "- name=value",
		"node-ip:\n  - 192.0.2.1\n  - nonsense": `config.yaml:3: node-ip: "nonsense" is not an IP address`,
		"config: other.yaml":                    "cannot name another",
		"datastore-endpoint: SECRET":            "config.yaml:1: datastore-endpoint: quorate does not support",
	} {
		t.Run(want, func(t *testing.T) { requireRefusal(t, input{yaml: text}, want) })
	}
}

func TestBadSurroundings(t *testing.T) {
	for want, in := range map[string]input{
		"K3S_CLUSTER_RESET_RESTORE_PATH restores only together": {env: pairs{"K3S_CLUSTER_RESET_RESTORE_PATH": "true"}},
		"QUORATE_CONFIG_FILE: config file":                      {env: pairs{"QUORATE_CONFIG_FILE": "absent"}},
		"config.yaml.d/1.yml:1: unknown key":                    {files: pairs{"config.yaml.d/1.yml": "nonsense: 1"}},
		"is empty":                                              {args: "--token-file t", files: pairs{"t": "\n"}},
		"several lines":                                         {args: "--token-file t", files: pairs{"t": "SECRET\nb"}},
		"different tokens":                                      {args: "--token SECRET --token-file t", files: pairs{"t": "b"}},
		"set --data-dir":                                        {host: func(h *Host) { h.Root, h.Home = false, "" }},
		"set --node-name":                                       {host: func(h *Host) { h.Hostname = func() (string, error) { return "a_b", nil } }},
		"set --node-ip": {host: func(h *Host) {
			h.DefaultIP = func() (netip.Addr, error) { return netip.Addr{}, errors.New("no default route") }
		}},
	} {
		t.Run(want, func(t *testing.T) { requireRefusal(t, in, want) })
	}
}
