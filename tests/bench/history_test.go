//go:build bench

package bench

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"

	"quorate.dev/quorate/tests/harness"
)

// shop is a namespace with 400 ConfigMaps, 400 Secrets, 100 Services, and 100 Deployments without Pods.
func shop() string {
	documents := []string{"apiVersion: v1\nkind: Namespace\nmetadata: {name: shop}"}
	for i := range 1000 {
		body := fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\ndata: {text: x%0500d}", i)
		switch i % 10 {
		case 0:
			body = "apiVersion: v1\nkind: Service\nspec: {selector: {app: web}, ports: [{port: 80}]}"
		case 1:
			body = "apiVersion: apps/v1\nkind: Deployment\nspec: {replicas: 0, selector: {matchLabels: {app: web}}, " +
				"template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: web}]}}}"
		case 2, 3, 4, 5:
			body = fmt.Sprintf("apiVersion: v1\nkind: Secret\nstringData: {text: x%0500d}", i)
		}
		documents = append(documents, fmt.Sprintf("%s\nmetadata: {name: object-%d, namespace: shop}", body, i))
	}
	return strings.Join(documents, "\n---\n")
}

// pastOf stores a server's snapshot, then so many edits of as many ConfigMaps of 1 KiB, and last the deletion of the namespace shop.
func pastOf(t *testing.T, a *harness.Server, count int, length int64) (dir string) {
	client, maps := a.Kube(t).CoreV1().ConfigMaps(metav1.NamespaceDefault), make([]*corev1.ConfigMap, count)
	parallel(t, 16, count, func(i int) (err error) {
		maps[i], err = client.Create(t.Context(), &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("object-", i)}, BinaryData: map[string][]byte{"data": change(int64(i)).Value},
		}, metav1.CreateOptions{})
		return err
	})
	encoder := scheme.Codecs.EncoderForVersion(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), corev1.SchemeGroupVersion)
	edits := &history{server: a.Etcd(t), length: length, event: func(revision, left int64) *mvccpb.Event {
		if left == 0 {
			return &mvccpb.Event{Type: mvccpb.Event_DELETE, Kv: &mvccpb.KeyValue{Key: []byte("/registry/namespaces/shop"), ModRevision: revision}}
		}
		edited, kv := maps[revision*7919%int64(count)], change(revision)
		edited.ResourceVersion, edited.BinaryData["data"] = "", kv.Value
		kv.Key, kv.Value = []byte("/registry/configmaps/default/"+edited.Name), []byte(runtime.EncodeOrDie(encoder, edited))
		return &mvccpb.Event{Kv: kv}
	}}
	return edits.store(t)
}

func TestHistory(t *testing.T) {
	for _, share := range []int{10, 1} {
		t.Run(fmt.Sprint("1/", share), func(t *testing.T) { testHistory(t, 10_000/share, revisions/int64(share)) })
	}
}

func testHistory(t *testing.T, count int, length int64) {
	a, manifest := harness.Start(t, harness.Full).Servers[0], filepath.Join(t.TempDir(), "shop.yaml")
	harness.WriteFile(t, manifest, shop())
	a.Quorate(t, "kubectl", "create", "-f", manifest)
	harness.Eventually(t, "the namespace has its default account", func(ctx context.Context) error {
		_, err := a.Kube(t).CoreV1().ServiceAccounts("shop").Get(ctx, "default", metav1.GetOptions{})
		return err
	})
	dir := pastOf(t, a, count, length)

	var log, restore, open, restart, recovery, create samples
	commands, served := samples{unit: "MiB"}, samples{unit: "MiB"}
	deleteShop := func() { a.Quorate(t, "kubectl", "delete", "namespace", "shop") }
	for range 3 {
		deleteShop()
		took, peak, out := measure(t, a, "history", "recover", "namespace/shop", "--from", dir)
		require.Contains(t, out, "Restored 1002,") // with the namespace and its default account
		recovery.addTime(took)
		commands.add(peak)
		deleteShop()
		began := time.Now()
		a.Quorate(t, "kubectl", "create", "-f", manifest)
		create.addTime(time.Since(began))
	}
	for range 3 {
		a.Stop(t)
		took, peak, out := measure(t, a, "history", "log", "configmap/object-7", "--from", dir)
		require.InDelta(t, length/int64(count), strings.Count(out, "updated"), 1)
		log.addTime(took)
		commands.add(peak)

		began := time.Now()
		past := a.OpenHistory(t, "--from", dir)
		open.addTime(time.Since(began))
		require.Len(t, harness.Grep(a.Quorate(t, "kubectl", "--kubeconfig", past.Kubeconfig, "get", "configmaps"), "object-"), count)
		pids := family(past.PID)
		require.Len(t, pids, 2)
		served.add(memory("Anonymous", pids...))
		require.Zero(t, past.End(syscall.SIGINT))

		began = time.Now()
		a.Restore(t, dir, "--cluster-reset-accept-loss")
		restore.addTime(time.Since(began))
		a.Start(t)
		restart.addTime(time.Since(began))
	}
	size := fmt.Sprintf("%s objects, %s revisions: ", humanize.Comma(int64(count)), humanize.Comma(length))
	compare(t, size+"the log of one object, against a restore", &log, &restore, 0.05)
	compare(t, size+"history open, against a restore and a start", &open, &restart, 1.5)
	compare(t, size+"recovering a namespace of 1,000 objects, against kubectl create", &recovery, &create, 1.5)
	report(t, row{size + "peak memory of log and recover", commands.String(), "", "under 512 MiB", commands.worst() < 512})
	report(t, row{size + "memory of open and its API server, after a list", served.String(), "", "under 512 MiB", served.worst() < 512})
}
