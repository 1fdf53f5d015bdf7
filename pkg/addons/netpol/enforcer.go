package netpol

import (
	"context"
	_ "embed" // for the objects
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/client-go/kubernetes"

	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/kube/node/firewall"
)

const (
	// The runtime announces nothing, so it is asked: often while a Pod waits for its rules, and otherwise as the kubelet does.
	startingInterval, steadyInterval = 100 * time.Millisecond, time.Second
	// checkInterval is how soon a table that someone has deleted is back, if the kernel has not told of that.
	checkInterval = 3 * time.Second
	// firstRulesLimit is how long the kubelet is held back for the first rules.
	firstRulesLimit = 10 * time.Second
)

// Objects holds the role with which the nodes read Pods and policies.
//
//go:embed objects.yaml
var Objects string

// An Enforcer keeps one node's table.
type Enforcer struct {
	Node string
	// Client must have no timeout.
	Client kubernetes.Interface
	// On says whether the add-on is.
	On run.Source[bool]
	// Sandboxes asks the runtime.
	Sandboxes func(context.Context) (Sandboxes, error)
	// IPv6 is set if Pods have IPv6 addresses.
	IPv6 bool
	// IPVS is set if kube-proxy runs in that mode, which sends Services' packets past the forward hook.
	IPVS bool

	// mu is held while the table is written.
	mu sync.Mutex
	// settled is set once the table has been brought up to date in this run.
	settled watched.Value[bool]
	outcome watched.Value[outcome]
}

// AwaitRules returns once the kubelet may start Pods. If the policies cannot be read after a reboot, it closes the bridge until
// they can. A bridge that is there already has an earlier run's table, or had no need of one.
func (e *Enforcer) AwaitRules(ctx context.Context) {
	brief, cancel := context.WithTimeout(ctx, firstRulesLimit)
	defer cancel()
	if _, err := e.settled.Await(brief, func(settled bool) bool { return settled }); err == nil || ctx.Err() != nil {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if link, _ := net.InterfaceByName(bridge); link != nil || e.settled.Get() || hasTable(ctx) {
		return
	}
	logrus.Warn("Cannot read the NetworkPolicies yet; Pods on this host get no traffic until that works")
	if err := firewall.Apply(ctx, Render(nil)); err != nil && ctx.Err() == nil {
		logrus.Warnf("Pods on this host are open: %v", err)
	}
}

// Run enforces the policies while the add-on is on, and removes the table once it is off. When ctx ends, the table stays.
func (e *Enforcer) Run(ctx context.Context) {
	var reporting sync.WaitGroup
	defer reporting.Wait()
	reporting.Go(func() { e.report(ctx) })
	_ = run.Follow(ctx, e.On, func(ctx context.Context, on bool) error { // neither part returns an error
		if on {
			e.enforce(ctx)
			return nil
		}
		e.settled.Set(true)
		e.outcome.Set(outcome{known: true})
		for e.write(ctx, RemoveTable) != nil && watched.Pause(ctx, checkInterval, nil) {
			continue // until the table is gone
		}
		return nil
	})
}

// A term is the time for which the add-on is on.
type term struct {
	*Enforcer
	wake     watched.Trigger
	policies kube.Cache[*networkingv1.NetworkPolicy]
	watch    *podsAndNamespaces
	// stopWatching ends that watch, and the one on the table.
	stopWatching context.CancelFunc
	// stale is set if something has changed since script was made.
	stale atomic.Bool
	// damaged is set if someone may have deleted the table, or its rules, since it was checked.
	damaged   atomic.Bool
	sandboxes Sandboxes
	starting  bool
	// script is what the table should be, and written what it was last made.
	script, written string
	checked         time.Time
}

func (e *Enforcer) enforce(ctx context.Context) {
	t := &term{Enforcer: e, wake: watched.NewTrigger()}
	if t.policies = watchPolicies(ctx, e.Client, t.changed); !kube.AwaitSync(ctx, t.policies.Synced) {
		return
	}
	var trouble logging.Once
	for pause := time.Duration(0); watched.Pause(ctx, pause, t.wake); {
		began := time.Now()
		err := t.reconcile(ctx)
		if ctx.Err() != nil {
			return
		}
		result := outcome{known: true, policies: t.watch != nil}
		if pause = steadyInterval; err != nil {
			if result.failure = err.Error(); result.policies || t.written != t.script {
				trouble.Warnf("Cannot enforce NetworkPolicies: %v", err)
			}
		} else if t.starting {
			pause = startingInterval
		}
		if e.outcome.Get() != result {
			e.outcome.Set(result)
		}
		// However often Pods change, this takes at most half a core.
		watched.Pause(ctx, min(time.Since(began), steadyInterval), nil)
	}
}

func (t *term) changed() {
	t.stale.Store(true)
	t.wake.Fire()
}

// watchTable has the table written again as soon as a firewall's reload has deleted it.
func (t *term) watchTable(ctx context.Context) {
	if err := firewall.OnDeletion(ctx, table, func() { t.damaged.Store(true); t.wake.Fire() }); err != nil {
		logrus.Warnf("Cannot watch nftables, so NetworkPolicies are back only %s after a flush: %v", checkInterval, err)
	}
}

func (t *term) reconcile(ctx context.Context) error {
	unobserved := t.observe(ctx)
	if t.script == "" {
		return unobserved
	}
	return errors.Join(unobserved, t.bringUpToDate(ctx))
}

// bringUpToDate makes the table match the script, and says if that does not enforce it.
func (t *term) bringUpToDate(ctx context.Context) error {
	if t.watch != nil && t.script == t.written && (t.damaged.Swap(false) || time.Since(t.checked) > checkInterval) {
		if t.checked = time.Now(); !firewall.HasGoto(ctx, table, "to-pods") {
			t.written = ""
		}
	}
	if t.script != t.written {
		if err := t.write(ctx, t.script); err != nil {
			return err
		}
		t.written, t.checked = t.script, time.Now()
	}
	// Also without policies, so that the author of the first is warned.
	return errors.Join(t.checkBridge(), t.checkProxy())
}

// observe brings the script up to date. While the runtime does not answer, its last answer stands.
func (t *term) observe(ctx context.Context) error {
	if len(t.policies.All()) == 0 {
		if t.watch != nil {
			t.stopWatching()
		}
		t.watch, t.script, t.starting = nil, RemoveTable, false
		return nil
	}
	if t.watch == nil {
		watching, stop := context.WithCancel(ctx)
		t.watch = watchPods(watching, t.Client, t.changed)
		t.stopWatching = stop
		go t.watchTable(watching)
		t.stale.Store(true)
		if !kube.AwaitSync(ctx, t.watch.pods.Synced, t.watch.namespaces.Synced) {
			return ctx.Err()
		}
	}
	sandboxes, err := t.Sandboxes(ctx)
	if err != nil {
		if err = fmt.Errorf("the container runtime does not list its Pods: %w", err); t.sandboxes == nil {
			return err
		}
		sandboxes = t.sandboxes
	}
	if t.stale.Swap(false) || t.sandboxes == nil || !maps.EqualFunc(sandboxes, t.sandboxes, slices.Equal) {
		var v View
		v, t.starting = viewOf(t.Node, t.watch.pods.All(), t.watch.namespaces.All(), sandboxes)
		v.Policies = t.policies.All()
		t.sandboxes, t.script = sandboxes, Render(Compile(v))
	}
	return err
}

func (e *Enforcer) write(ctx context.Context, script string) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	// A host that never had the table is not touched, and need not be able to make one.
	if script != RemoveTable || hasTable(ctx) {
		if err := firewall.Apply(ctx, script); err != nil {
			return err
		}
	}
	e.settled.Set(true)
	return nil
}

func hasTable(ctx context.Context) bool {
	tables, _ := firewall.Tables(ctx) // the next write says why nft does not work
	return slices.Contains(tables, table)
}

// checkBridge finds out whether packets between two Pods on this host pass the table at all.
func (e *Enforcer) checkBridge() error {
	settings := []string{"bridge-nf-call-iptables"}
	if e.IPv6 {
		settings = append(settings, "bridge-nf-call-ip6tables")
	}
	for _, name := range settings {
		if value, _ := os.ReadFile("/proc/sys/net/bridge/" + name); strings.TrimSpace(string(value)) != "1" {
			return fmt.Errorf("traffic between Pods on this host is not checked; load br_netfilter, and set net.bridge.%s to 1", name)
		}
	}
	return nil
}

func (e *Enforcer) checkProxy() error {
	if e.IPVS {
		return errors.New("traffic through Services is not checked; remove --kube-proxy-arg proxy-mode=ipvs")
	}
	return nil
}
