package addons

import (
	"cmp"
	"context"
	_ "embed" // for the admission policy
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/listing"
)

// unenforcedPolicy is the admission policy that warns the author of each NetworkPolicy. It exists while there is a reason.
//
//go:embed unenforced.yaml
var unenforcedPolicy string

// A policyGuard sees to it that a NetworkPolicy is enforced, or that its author is told.
type policyGuard struct {
	*Manager
	// silentSince holds when each Node was first seen to have said nothing of the policies that there are.
	silentSince map[string]time.Time
}

func (g *policyGuard) reconcile(ctx context.Context, v view) error {
	if !v.known {
		return nil
	}
	exist, err := g.hasPolicies(ctx)
	if err != nil {
		return err
	}
	if !exist && v.neverChosen() {
		return g.enable(ctx)
	}
	nodes := g.Kube.AllNodes()
	return g.warn(ctx, v.warning(g.openNodes(nodes, exist && v.Runs(config.NetworkPolicy), time.Now())))
}

func (m *Manager) hasPolicies(ctx context.Context) (bool, error) {
	list, err := m.Kube.NetworkingV1().NetworkPolicies("").List(ctx, metav1.ListOptions{Limit: 1})
	return err == nil && len(list.Items) > 0, err
}

// neverChosen reports whether NetworkPolicies are off though no server disables them.
func (s State) neverChosen() bool {
	return !slices.Contains(s.Enabled, config.NetworkPolicy) && len(s.disablers(config.NetworkPolicy)) == 0
}

// enable is for a cluster without policies, in which that changes no traffic.
func (g *policyGuard) enable(ctx context.Context) error {
	var changed bool
	err := Record.Update(ctx, g.Cluster.Etcd, func(s *State) error {
		if changed = s.neverChosen(); changed {
			*s = s.enabling(config.NetworkPolicy)
		}
		return nil
	})
	if err == nil && changed {
		logrus.Infof("Enabled add-on %s, as no server disables it and there is no NetworkPolicy yet", config.NetworkPolicy)
	}
	return err
}

// openNodes returns the Nodes that cannot enforce policies. While there are some to enforce, one that stays silent counts too.
func (g *policyGuard) openNodes(nodes []*corev1.Node, enforcing bool, now time.Time) []string {
	failing, silent := unenforced(nodes)
	open, before := slices.Collect(maps.Keys(failing)), g.silentSince
	g.silentSince = map[string]time.Time{}
	for _, node := range silent {
		if enforcing {
			if g.silentSince[node] = cmp.Or(before[node], now); now.Sub(g.silentSince[node]) >= keepInterval {
				open = append(open, node)
			}
		}
	}
	slices.Sort(open)
	return open
}

// warning returns what the author of a NetworkPolicy must know, if anything.
func (s State) warning(openNodes []string) string {
	switch phase := s.Phases[config.NetworkPolicy]; {
	case !s.Wants(config.NetworkPolicy):
		return "quorate does not enforce this NetworkPolicy; unless other software does, " + s.howToEnable(config.NetworkPolicy)
	case phase.Blocker != "":
		return fmt.Sprintf("quorate does not enforce this NetworkPolicy, because %s; %s", phase.Blocker, phase.Remedy)
	case len(openNodes) > 0:
		return fmt.Sprintf("this NetworkPolicy is not enforced on %s; `quorate status` says why", listing.Short(openNodes))
	}
	return ""
}

// warn deploys the admission policy with a message, or removes it if there is none.
func (g *policyGuard) warn(ctx context.Context, message string) error {
	quoted, _ := json.Marshal(message) // strings always marshal
	policy := g.objectsOf(config.NetworkPolicy, true, strings.Replace(unenforcedPolicy, "$MESSAGE", string(quoted), 1))
	if message == "" {
		return policy.Delete(ctx)
	}
	return policy.Apply(ctx)
}
