//go:build bench

package bench

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/k3sdata"
)

// TestTakeover times a takeover of 10,000 objects until the first write, and then a restore and start of the cluster that it has made.
func TestTakeover(t *testing.T) {
	for _, source := range []k3sdata.Cluster{{Store: "kine", Version: "v1.36.1+k3s1", Emulated: "1.36"}, {Store: "etcd-3.5", Version: "v1.33.5+k3s1", Emulated: "1.34"}} {
		maker := harness.New(t).Add(t, harness.EtcdAndAPI)
		source.Binary, source.IP = maker.Binary, maker.IP
		source.Start(t)
		var filling errgroup.Group
		filling.SetLimit(8)
		configMaps := source.Kube(t).CoreV1().ConfigMaps("default")
		for i := range 10000 {
			filling.Go(func() error {
				_, err := configMaps.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("m", i)}, Data: map[string]string{"text": strings.Repeat("x", 1024)}}, metav1.CreateOptions{})
				return err
			})
		}
		require.NoError(t, filling.Wait())
		source.Kill()

		var own, base samples
		for range countOr(3) {
			harness.Step(t, source.Store, func(t *testing.T) {
				s := harness.New(t).Add(t, harness.EtcdAndAPI)
				s.Token = ""
				untilWrite := func(first func()) time.Duration {
					began := time.Now()
					first()
					s.Start(t)
					kube := s.Kube(t)
					return timeUntil(t, began, "a write succeeds", func(ctx context.Context) error {
						_, err := kube.CoreV1().ConfigMaps("default").Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "first-"}}, metav1.CreateOptions{})
						return err
					})
				}
				own.addTime(untilWrite(func() {
					s.Quorate(t, "takeover", "k3s", "--no-install", "--from", source.Dir, "--data-dir", s.DataDir, "--node-name", s.Name, "--node-ip", s.IP.String())
				}))
				snapshot := s.Path("server/db/snapshots/" + strings.Fields(s.Quorate(t, "etcd-snapshot", "save"))[1])
				s.Stop(t)
				base.addTime(untilWrite(func() { s.Restore(t, snapshot) }))
			})
		}
		compare(t, fmt.Sprintf("Takeover of 10,000 objects from %s and K3s %s, against a restore and start", source.Store, source.Version), &own, &base, 2)
	}
}
