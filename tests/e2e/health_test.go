package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"quorate.dev/quorate/tests/harness"
)

var status = []string{"status"}

// clusterStatus is the part of EtcdCluster's status, and of `quorate status`, that scripts read.
type clusterStatus struct {
	Leader         string
	FaultTolerance int
	Members        []memberStatus
	Conditions     []struct{ Type, Status string }
}

type memberStatus struct {
	Name, ID, Node, Role, State, Reason, Version string
	DBSize                                       int64
}

func (s clusterStatus) member(name string) (found memberStatus) {
	for _, m := range s.Members {
		if m.Name == name {
			found = m
		}
	}
	return found
}

// publishes returns a Check of EtcdCluster/default's status.
func publishes(t *testing.T, api *harness.Server, ok func(clusterStatus) bool) harness.Check {
	client := api.Kube(t).RESTClient()
	return func(ctx context.Context) error {
		var object struct{ Status clusterStatus }
		data, err := client.Get().AbsPath("/apis/quorate.dev/v1alpha1/etcdclusters/default").DoRaw(ctx)
		if err := errors.Join(err, json.Unmarshal(data, &object)); err != nil {
			return err
		}
		return harness.Expect(ok(object.Status), "%+v", object.Status)
	}
}

func allReady(s clusterStatus) bool {
	return fmt.Sprint(s.Conditions) == "[{Ready True} {AllMembersReady True} {BackupReady True} {Progressing False}]"
}

func TestMemberHealthIsVisible(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t)
	cluster.Flags = []string{"--etcd-member-heartbeat-interval=500ms", "--etcd-member-unknown-threshold=6s", "--etcd-member-notready-threshold=4s"}
	cluster.Grow(t, harness.EtcdAndAPI, harness.EtcdOnly, harness.EtcdOnly)
	a, b, c := cluster.Three()
	a.MakeLeader(t)
	leases, ofC := a.Kube(t).CoordinationV1().Leases(metav1.NamespaceSystem), c.Member(t)
	_, metricsToken := a.ReadToken(t, harness.FileMetricsToken)

	harness.Step(t, "each member renews a Lease", func(t *testing.T) {
		etcd, err := a.EtcdStatus(t.Context())
		require.NoError(t, err)
		for s, role := range map[*harness.Server]string{a: "Leader", b: "Member", c: "Member"} {
			m := s.Member(t)
			require.Equal(t, fmt.Sprintf("%x:%x:%s", m.ID, etcd.Header.ClusterId, role), a.WaitLeaseRenewed(t, m.Name))
			a.WaitNode(t, s.Name, harness.HasCondition(harness.ConditionVoter, corev1.ConditionTrue, "MemberNotLearner"))
		}
		harness.Eventually(t, "the steps are Events", a.HasEvents(t, c.Name, corev1.EventTypeNormal, "LearnerAdded", 1))
		harness.Eventually(t, "the steps are Events", a.HasEvents(t, c.Name, corev1.EventTypeNormal, "MemberPromoted", 1))
	})

	harness.Step(t, "EtcdCluster has it all, and an idle cluster rewrites nothing", func(t *testing.T) {
		harness.Eventually(t, "the status is complete", publishes(t, a, func(s clusterStatus) bool {
			m := s.member(ofC.Name)
			return allReady(s) && len(s.Members) == 3 && s.FaultTolerance == 1 && strings.HasPrefix(s.Leader, "a-") && m.DBSize > 0 &&
				m == memberStatus{ofC.Name, fmt.Sprintf("%x", ofC.ID), "c", "Member", "Ready", "LeaseRenewed", m.Version, m.DBSize} && m.Version != ""
		}))
		require.Regexp(t, `READY +ALL-MEMBERS-READY +BACKUP-READY +VOTERS +SIZE +TOLERATES +LEADER +VERSION +PROGRESS +AGE\ndefault +True +True +True +3 +1 +a-\w+ +v\S+ +Complete`, a.Quorate(t, "kubectl", "get", "etcdcluster"))
		versions := []string{"kubectl", "get", "etcdcluster,nodes", "-o", "jsonpath={.items[*].metadata.resourceVersion}"}
		before := a.Quorate(t, versions...)
		harness.Consistently(t, "all stays ready", 7*time.Second, publishes(t, a, allReady))
		require.Equal(t, before, a.Quorate(t, versions...))

		a.Quorate(t, "kubectl", "delete", "etcdcluster/default")
		harness.Eventually(t, "it is made again", publishes(t, a, allReady))
	})

	harness.Step(t, "quorate status says the same", func(t *testing.T) {
		text := b.Quorate(t, "status")
		require.Contains(t, text, "etcd is healthy, and can take 1 failure")
		require.NotContains(t, text, "\x1b", "no colour in a pipe")
		require.Contains(t, text, b.Quorate(t, "member", "list")[:20])
		for _, format := range []string{"json", "yaml"} {
			var s clusterStatus
			require.NoError(t, yaml.Unmarshal([]byte(b.Quorate(t, "status", "-o", format)), &s))
			require.Equal(t, "Ready", s.member(ofC.Name).State)
		}
		a.Quorate(t, "member", "ok-to-stop", b.Name)
		require.NoError(t, a.Exits(2, []string{"member", "ok-to-stop", "nobody"}, "member list")(t.Context()))

		r, err := a.Shell(t.Context(), `source <(quorate completion bash); COMP_WORDS=(quorate member remove ""); COMP_CWORD=3; _quorate quorate; echo "${COMPREPLY[@]}"`)
		require.NoError(t, err)
		require.Equal(t, "a b c\n", r.Stdout)
	})

	harness.Step(t, "metrics need their token, which opens nothing else", func(t *testing.T) {
		code, _, err := b.Get(t.Context(), "/metrics")
		require.NoError(t, err)
		require.Equal(t, http.StatusUnauthorized, code)
		code, _, err = b.Post(t.Context(), "/v1/admit", metricsToken, "{}")
		require.NoError(t, err)
		require.Equal(t, http.StatusUnauthorized, code)
		_, metrics, err := b.GetWith(t.Context(), "/metrics", metricsToken)
		require.NoError(t, err)
		require.Contains(t, metrics, "\nquorate_etcd_fault_tolerance 1\n")
		require.Contains(t, metrics, "\netcd_server_has_leader 1\n")
		for _, name := range regexp.MustCompile(`quorate_etcd_\w+`).FindAllString(harness.ReadFile(t, "../../docs/health.md"), -1) {
			if !strings.Contains(name, "_drill_") { // no drill has run here; TestHealthCoversTheWholeServer finds those
				require.Contains(t, metrics, "\n"+name, "the manual names a metric that does not exist")
			}
		}
	})

	harness.Step(t, "a dead member turns Unknown and then NotReady, whatever its clock said", func(t *testing.T) {
		c.Kill(t)
		_, err := leases.Patch(t.Context(), ofC.Name, types.MergePatchType, []byte(`{"spec":{"renewTime":"2999-01-01T00:00:00.000000Z"}}`), metav1.PatchOptions{})
		require.NoError(t, err)
		require.NoError(t, a.Exits(1, status, "degraded", ofC.Name+" does not answer", "quorate member remove "+ofC.Name)(t.Context()))
		require.NoError(t, a.Exits(1, []string{"member", "ok-to-stop", b.Name}, ofC.Name)(t.Context()))
		for _, state := range []string{"Unknown", "NotReady"} {
			harness.Eventually(t, "c is "+state, publishes(t, a, func(s clusterStatus) bool {
				return s.member(ofC.Name).State == state && s.FaultTolerance == 0 && fmt.Sprint(s.Conditions) == "[{Ready True} {AllMembersReady False} {BackupReady True} {Progressing False}]"
			}))
		}
		a.WaitNode(t, c.Name, harness.HasCondition(harness.ConditionVoter, corev1.ConditionFalse, "Unhealthy"))
		require.NoError(t, c.Exits(1, status, "This host's server does not answer")(t.Context()))
		troubleshoot(t, "A member does not answer", c, "")
	})

	harness.Step(t, "a Lease goes with its member", func(t *testing.T) {
		a.Quorate(t, "member", "remove", fmt.Sprintf("%x", ofC.ID))
		harness.Eventually(t, "the Lease is gone", func(ctx context.Context) error {
			_, err := leases.Get(ctx, ofC.Name, metav1.GetOptions{})
			return harness.Expect(apierrors.IsNotFound(err), "%v", err)
		})
		a.WaitNode(t, c.Name, harness.ShowsRemoved(ofC), harness.HasCondition(harness.ConditionVoter, corev1.ConditionFalse, "NotAMember"))
		harness.Eventually(t, "the step is an Event", a.HasEvents(t, c.Name, corev1.EventTypeNormal, "MemberRemoved", 1))
	})

	harness.Step(t, "status and metrics work without a quorum or the API", func(t *testing.T) {
		harness.Eventually(t, "b remembers the removal", func(context.Context) error {
			return harness.Expect(!strings.Contains(harness.ReadFile(t, b.Path("server/peers.json")), fmt.Sprintf("%x", ofC.ID)), "it lists c")
		})
		a.Kill(t)
		require.NoError(t, b.Exits(2, status, "no quorum", "1 of 2 voters", "--cluster-reset")(t.Context()))
		_, metrics, err := b.GetWith(t.Context(), "/metrics", metricsToken)
		require.NoError(t, err)
		require.Contains(t, metrics, "\nquorate_etcd_has_quorum 0\n")
		b.Kill(t)
		c.Kill(t)
		require.NoError(t, b.Exits(2, status, "0 of 2 voters")(t.Context()))
	})
}

func TestThresholdsThatMakeNoSenseAreRefused(t *testing.T) {
	t.Parallel()
	s := harness.New(t).Add(t, harness.EtcdOnly)
	s.Flags = []string{"--etcd-member-heartbeat-interval=1m"}
	harness.RequireRefused(t, s, "unknown-threshold", "twice")
	s.Flags = []string{"--etcd-member-notready-threshold=0"}
	harness.RequireRefused(t, s, "notready-threshold", "above zero")
}
