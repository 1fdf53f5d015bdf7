package leader

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/pkg/apis/names"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/kube"
)

func annotatedNode(name string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{
		Name: name, Labels: map[string]string{names.LabelEtcd: "true"},
		Annotations: map[string]string{names.AnnotationRemove: "true", names.AnnotationMemberName: name + "-00000001"},
	}}
}

// show renders a Node, and returns the reason of its condition.
func show(o observation, node *corev1.Node) quorum.Reason {
	o.render(node, summarize(node, ""))
	return quorum.Reason(kube.Condition(node, names.ConditionMemberRemoved).Reason)
}

func TestANodeShowsItsRemovalFromRequestToRejoin(t *testing.T) {
	o, node := observation{View: threeVoters()}, annotatedNode("b")
	o.Members[2].Health = quorum.Silent
	require.Equal(t, quorum.WouldLoseQuorum, show(o, node))
	require.Contains(t, node.Finalizers, names.Finalizer)

	o.Members[2].Health = quorum.Healthy
	remove := quorum.Step{Action: quorum.Remove, ID: 2, Name: "b-00000001", Cause: quorum.CauseAnnotation, Node: "b"}
	o.declined = declined{remove, time.Now()}
	require.Equal(t, quorum.Settling, show(o, node))

	o.Members, o.Ledger = o.Members.Without(2), o.Ledger.With(remove)
	require.Equal(t, quorum.Removed, show(o, node))
	require.Equal(t, "b-00000001", node.Annotations[names.AnnotationRemovedName])
	require.NotContains(t, node.Annotations, names.AnnotationMemberName)

	o.Ledger = o.Ledger.With(quorum.Step{Action: quorum.Settle}).With(quorum.Step{Action: quorum.MarkReported, Node: "b"})
	o.Members = append(o.Members, quorum.Member{ID: 4, Name: "b-00000002", Health: quorum.Healthy})
	require.Empty(t, show(o, node))
	require.Equal(t, map[string]string{names.AnnotationRemove: "false"}, node.Annotations)
}

func TestTheLastVotersRefusalOutlastsItsRequest(t *testing.T) {
	o, node := observation{View: threeVoters()}, annotatedNode("a")
	o.Members = o.Members[:1]
	require.Equal(t, quorum.LastVoter, show(o, node))
	require.Equal(t, "false", node.Annotations[names.AnnotationRemove])
	require.Equal(t, quorum.LastVoter, show(o, node))
}

func TestADeletedNodeIsHeldUntilItsMemberIsGone(t *testing.T) {
	o, node := observation{View: threeVoters()}, annotatedNode("b")
	node.DeletionTimestamp, node.Finalizers = new(metav1.Now()), []string{names.Finalizer}
	o.Nodes[1].Deleting = true
	show(o, node)
	require.Contains(t, node.Finalizers, names.Finalizer)
	o.Members = o.Members.Without(2)
	show(o, node)
	require.Empty(t, node.Finalizers)
}
