package metricsapi

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/kube"
)

const (
	scrapeInterval, scrapeTimeout = 15 * time.Second, 10 * time.Second
	// staleAfter is how long a kubelet's last figures stand.
	staleAfter  = time.Minute
	maxScrapes  = 32
	maxResponse = 16 << 20
)

type reading struct {
	history
	at time.Time
}

// API is one server's.
type API struct {
	Kube *kube.Clients
	// readings are by Node name.
	readings watched.Value[map[string]reading]
}

// Scrape reads the kubelets until ctx ends, with the API server's own credentials for them.
func (a *API) Scrape(ctx context.Context, credentials *tls.Config) {
	if !kube.AwaitSync(ctx, a.Kube.Nodes.Informer().HasSynced) {
		return
	}
	client := &http.Client{
		Timeout: scrapeTimeout, Transport: &http.Transport{TLSClientConfig: credentials, IdleConnTimeout: staleAfter},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	defer client.CloseIdleConnections()
	defer a.readings.Set(nil)
	var trouble logging.Once
	for pause := time.Duration(0); watched.Pause(ctx, pause, nil); pause = scrapeInterval {
		if err := a.scrapeAll(ctx, client); err != nil && ctx.Err() == nil {
			trouble.Warnf("The metrics API lacks %v", err)
		}
	}
}

func (a *API) scrapeAll(ctx context.Context, client *http.Client) error {
	nodes := a.Kube.AllNodes()
	last, next := a.readings.Get(), map[string]reading{}
	var mu sync.Mutex
	var scrapes errgroup.Group
	scrapes.SetLimit(maxScrapes)
	for _, node := range nodes {
		address, ok := kubeletOf(node)
		if !ok {
			continue
		}
		scrapes.Go(func() error {
			samples, err := scrape(ctx, client, address)
			mu.Lock()
			defer mu.Unlock()
			switch old := last[node.Name]; {
			case err == nil:
				next[node.Name] = reading{old.with(samples), time.Now()}
			case old.at.IsZero():
				next[node.Name] = reading{at: time.Now()}
			case time.Since(old.at) < staleAfter:
				next[node.Name] = old
			default:
				next[node.Name] = reading{at: old.at}
				return fmt.Errorf("the figures of Node %s: %w", node.Name, err)
			}
			return nil
		})
	}
	err := scrapes.Wait()
	a.readings.Set(next)
	return err
}

// kubeletOf leaves out a Node that is down, which others report, and one without a kubelet.
func kubeletOf(node *corev1.Node) (netip.AddrPort, bool) {
	port, addresses := node.Status.DaemonEndpoints.KubeletEndpoint.Port, node.Status.Addresses
	i := slices.IndexFunc(addresses, func(a corev1.NodeAddress) bool { return a.Type == corev1.NodeInternalIP })
	if i < 0 || port == 0 || kube.Condition(node, corev1.NodeReady).Status == corev1.ConditionUnknown {
		return netip.AddrPort{}, false
	}
	ip, err := netip.ParseAddr(addresses[i].Address)
	return netip.AddrPortFrom(ip, uint16(port)), err == nil
}

func scrape(ctx context.Context, client *http.Client, kubelet netip.AddrPort) (map[subject]sample, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+kubelet.String()+"/metrics/resource", nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, errors.New("its kubelet answers " + response.Status)
	}
	return parse(io.LimitReader(response.Body, maxResponse))
}
