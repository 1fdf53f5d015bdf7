package historyapi

import (
	"encoding/json"
	"fmt"
	"net"
	"strconv"
	"strings"

	"quorate.dev/quorate/pkg/addons/metricsapi"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/kube/controlplane"
)

// policy lets the reader read, and ask what else it may do. It is ABAC's, so that no stored role can grant more.
const policy = `{"apiVersion": "abac.authorization.kubernetes.io/v1beta1", "kind": "Policy", "spec": {"user": "` + reader + `", %s}}` + "\n"

var grants = []string{
	`"readonly": true, "nonResourcePath": "*"`,
	`"readonly": true, "apiGroup": "*", "namespace": "*", "resource": "*"`,
	`"apiGroup": "authorization.k8s.io", "resource": "selfsubjectaccessreviews"`,
	`"apiGroup": "authorization.k8s.io", "resource": "selfsubjectrulesreviews"`,
	`"apiGroup": "authentication.k8s.io", "resource": "selfsubjectreviews"`,
}

// noEgress sends all calls to kubelets, Pods and webhooks to a socket that cannot exist. Its name shows in their errors.
const noEgress = `apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections:
- {name: cluster, connection: &none {proxyProtocol: HTTPConnect, transport: {uds: {udsName: /dev/null/history-cannot-reach-the-live-cluster}}}}
- {name: controlplane, connection: *none}
`

func apiServerFlags(address *net.TCPAddr, etcdURL string, found findings, keys *credentials) (process.Flags, error) {
	var rules []byte
	for _, grant := range grants {
		rules = fmt.Appendf(rules, policy, grant)
	}
	flags := process.Flags{
		"bind-address": loopback, "advertise-address": loopback, "secure-port": strconv.Itoa(address.Port),
		"tls-cert-file": keys.file(keys.api.Cert), "tls-private-key-file": keys.file(keys.api.Key),

		"etcd-servers": etcdURL, "etcd-cafile": keys.file(keys.CAs[datadir.EtcdServerCA].Cert),
		"etcd-certfile": keys.file(keys.etcd.Cert), "etcd-keyfile": keys.file(keys.etcd.Key),
		"etcd-compaction-interval": "0", "watch-cache": "false",

		"anonymous-auth": "false", "client-ca-file": keys.file(keys.CAs[datadir.ClientCA].Cert),
		"authorization-mode": "ABAC", "authorization-policy-file": keys.file(rules),
		"service-account-issuer": reader, "service-account-key-file": keys.file(keys.ServiceAccountKey),
		"service-account-signing-key-file": keys.file(keys.ServiceAccountKey),

		// The API server still writes its own Lease and the like, and must not ask anybody about those.
		"disable-admission-plugins":       "MutatingAdmissionWebhook,ValidatingAdmissionWebhook,MutatingAdmissionPolicy,ValidatingAdmissionPolicy",
		"kubelet-preferred-address-types": "InternalIP", // a name would be looked up
		"egress-selector-config-file":     keys.file([]byte(noEgress)),
		"endpoint-reconciler-type":        "none", "enable-priority-and-fairness": "false", "profiling": "false",
		// Wide enough for any stored Service.
		"service-cluster-ip-range": strings.Join(found.serviceRanges, ","), "service-node-port-range": "1-65535",
	}
	flags[metricsapi.SocketFlag] = "" // it then starts as quickly as a server's
	if found.secretsKeys != nil {
		config, err := json.Marshal(controlplane.EncryptionConfig(found.secretsKeys, false))
		if err != nil {
			return nil, err
		}
		flags["encryption-provider-config"] = keys.file(config)
	}
	return flags, keys.err
}
