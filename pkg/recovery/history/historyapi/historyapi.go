// Package historyapi serves a restored database through a real Kubernetes API server, read-only and on loopback.
//
// No controller runs. The API server has keys of its own, which open nothing in the live cluster, and its
// outgoing connections lead nowhere. The database and the keys are in files without names, so no crash leaves them behind.
package historyapi

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/kube/controlplane"
	"quorate.dev/quorate/pkg/kube/objects"
)

const startTimeout = 5 * time.Minute

// Options says what to serve.
type Options struct {
	// Database is changed in place.
	Database *datadir.Scratch
	Decoder  objects.Decoder
	// Ready is called once the API answers. notes says where it differs from what was stored.
	Ready func(kubeconfig clientcmdapi.Config, notes []string) error
}

// Serve serves until ctx ends, which is no error once it has been ready.
func Serve(ctx context.Context, o Options) error {
	keys, err := newCredentials()
	if err != nil {
		return err
	}
	defer keys.close()
	member, err := startEtcd(ctx, o.Database, keys)
	if err != nil {
		return fmt.Errorf("start etcd on the restored data: %w", err)
	}
	defer member.close()
	found, err := prepare(ctx, member.client, o.Decoder)
	if err != nil {
		return err
	}
	address, err := freeAddress()
	if err != nil {
		return err
	}
	flags, err := apiServerFlags(address, member.url, found, keys)
	if err != nil {
		return err
	}

	var child sync.WaitGroup
	defer child.Wait()
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var output lastLine
	child.Go(func() {
		process.Child{
			Name: controlplane.APIServer, Args: process.Program{Flags: flags}.Args(), Output: &output, Grace: time.Millisecond, // it has nothing to save
			Notify: func(e process.Event) {
				if e.Kind == process.Exited {
					stop(fmt.Errorf("the API server %s: %s", e.Outcome, output.Get()))
				}
			},
		}.Run(running)
	})
	kubeconfig := keys.kubeconfig(address)
	if err := awaitReady(running, kubeconfig); err != nil {
		return err
	}
	if err := o.Ready(kubeconfig, found.notes); err != nil {
		return err
	}
	if <-running.Done(); ctx.Err() != nil {
		return nil
	}
	return context.Cause(running)
}

func freeAddress() (*net.TCPAddr, error) {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(loopback)})
	if err != nil {
		return nil, err
	}
	return l.Addr().(*net.TCPAddr), l.Close()
}

func awaitReady(ctx context.Context, kubeconfig clientcmdapi.Config) error {
	config, err := clientcmd.NewDefaultClientConfig(kubeconfig, nil).ClientConfig()
	if err != nil {
		return err
	}
	config.QPS, config.Timeout = -1, 5*time.Second
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return err
	}
	for deadline := time.Now().Add(startTimeout); watched.Pause(ctx, 50*time.Millisecond, nil); {
		if err = client.RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error(); err == nil {
			return nil
		} else if time.Now().After(deadline) {
			return fmt.Errorf("the API server is not ready after %s (%w); `quorate history show` needs none", startTimeout, err)
		}
	}
	return context.Cause(ctx)
}

// lastLine keeps the last line that was written to it, which says why a program exited.
type lastLine struct{ watched.Value[string] }

func (l *lastLine) Write(p []byte) (int, error) {
	if text := strings.TrimSpace(string(p)); text != "" {
		l.Set(text[strings.LastIndex(text, "\n")+1:])
	}
	return len(p), nil
}
