package coredns

import (
	"context"
	"encoding/json"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/kube"
)

const (
	// The names are K3s's, so that a server block written for it finds /etc/coredns/NodeHosts.
	configMap, key = "coredns", "NodeHosts"

	checkInterval = 5 * time.Second
	// rewriteInterval is how soon the file is back after someone has deleted it.
	rewriteInterval = time.Minute
)

// KeepHosts is for the leader. It keeps the hosts file in CoreDNS's ConfigMap current until ctx ends.
func KeepHosts(ctx context.Context, clients *kube.Clients) {
	var written string
	var writtenAt time.Time
	watched.Pause(ctx, checkInterval, nil)
	run.Loop{Name: "give CoreDNS the Nodes' names", Every: checkInterval}.Run(ctx, func(ctx context.Context) error {
		nodes := clients.AllNodes()
		text := hostsFile(nodes)
		if !clients.Nodes.Informer().HasSynced() || text == written && time.Since(writtenAt) < rewriteInterval {
			return nil
		}
		patch, _ := json.Marshal(corev1.ConfigMap{Data: map[string]string{key: text}}) // it always marshals
		_, err := clients.CoreV1().ConfigMaps(metav1.NamespaceSystem).Patch(ctx, configMap, types.MergePatchType, patch, metav1.PatchOptions{})
		if err == nil {
			written, writtenAt = text, time.Now()
		}
		return kube.IgnoreNotFound(err)
	})
}

// hostsFile takes nothing but an address from a Node's status, which its own kubelet writes.
func hostsFile(nodes []*corev1.Node) string {
	var lines []string
	for _, node := range nodes {
		for _, address := range node.Status.Addresses {
			if ip, err := netip.ParseAddr(address.Address); err == nil && ip.Zone() == "" && address.Type == corev1.NodeInternalIP {
				lines = append(lines, ip.String()+" "+node.Name+"\n")
			}
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}
