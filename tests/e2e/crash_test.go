package e2e

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/tests/harness"
)

func TestClusterComesBackFromAPowerCut(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, harness.EtcdOnly, harness.EtcdOnly, harness.EtcdAndAPI)
	a, b, c := cluster.Three()
	members := harness.WaitVoters(t, a, b, c)
	writer := c.StartWriter(t, 50)
	writer.WaitMore(t, 50)
	for _, s := range cluster.Servers {
		s.Kill(t)
	}
	writes := writer.Stop()

	// The worst order: an API server without a quorum first, and the server that
	// the others name in --server last.
	const apart = 10 * time.Second
	c.Launch(t)
	harness.Consistently(t, "c waits for the others", apart, c.Alive)
	require.Empty(t, c.Notified("READY"), "c called itself ready without a quorum")
	b.Launch(t)
	harness.Consistently(t, "b and c stay up", apart, func(ctx context.Context) error {
		return errors.Join(b.Alive(ctx), c.Alive(ctx))
	})
	a.Launch(t)

	for _, s := range cluster.Servers {
		s.WaitReady(t)
		require.NoError(t, s.Lists(members)(t.Context()))
	}
	c.RequireStored(t, writes...)
}

func TestRequestCutShortByACrashSparesTheNextMember(t *testing.T) {
	t.Parallel()
	a, b, c := startSmall(t).Three()
	b.MakeLeader(t)
	old := c.Member(t)
	allowReports := denyRemovalReports(t, a)

	a.SetRemove(t, c.Name, "true")
	harness.WaitVoters(t, a, b)
	require.NoError(t, a.NodeIs(t, c.Name,
		harness.HasAnnotation(harness.AnnotationRemove, "true"), harness.Lacks(harness.AnnotationRemovedName))(t.Context()))
	b.Kill(t)
	c.Kill(t)

	b.Launch(t)
	c.Launch(t)
	b.WaitReady(t)
	c.WaitReady(t)
	member := harness.RequireNewMember(t, c, old)
	members := harness.WaitVoters(t, a, b, c)
	harness.Consistently(t, "the new member stays while its Node is behind", harness.SettleTime, a.Lists(members))

	allowReports()
	a.WaitNode(t, c.Name, harness.ShowsRejoined(c, member))
	harness.Consistently(t, "the new member stays", reactionTime, a.Lists(members))
}

// denyRemovalReports makes the API refuse any Node that names a removed member,
// which holds open the moment between a removal and its report.
func denyRemovalReports(t *testing.T, api *harness.Server) (undo func()) {
	t.Helper()
	const message = "removal reports are held back"
	kube, meta := api.Kube(t), metav1.ObjectMeta{Name: "deny-removal-reports"}
	admission := kube.AdmissionregistrationV1()
	_, err := admission.ValidatingAdmissionPolicies().Create(t.Context(), &admissionv1.ValidatingAdmissionPolicy{
		ObjectMeta: meta,
		Spec: admissionv1.ValidatingAdmissionPolicySpec{
			MatchConstraints: &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{{
				RuleWithOperations: admissionv1.RuleWithOperations{
					Operations: []admissionv1.OperationType{admissionv1.Update},
					Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"nodes", "nodes/status"}},
				},
			}}},
			Validations: []admissionv1.Validation{{
				Expression: fmt.Sprintf("!has(object.metadata.annotations) || !(%q in object.metadata.annotations)", harness.AnnotationRemovedName),
				Message:    message,
			}},
		},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	_, err = admission.ValidatingAdmissionPolicyBindings().Create(t.Context(), &admissionv1.ValidatingAdmissionPolicyBinding{
		ObjectMeta: meta,
		Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
			PolicyName: meta.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
		},
	}, metav1.CreateOptions{})
	require.NoError(t, err)

	report := harness.Metadata{Annotations: map[string]*string{harness.AnnotationRemovedName: new("probe")}}
	harness.Eventually(t, "the policy is in force", func(ctx context.Context) error {
		err := report.Apply(ctx, kube, api.Name, metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
		return harness.Expect(len(harness.Grep(fmt.Sprint(err), message)) > 0, "a dry run gave the error %v", err)
	})
	return func() {
		require.NoError(t, admission.ValidatingAdmissionPolicyBindings().Delete(t.Context(), meta.Name, metav1.DeleteOptions{}))
	}
}
