package e2e

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

func TestDeletingANodeRemovesItsMember(t *testing.T) {
	t.Parallel()
	a, b, c := startSmall(t).Three()

	cases := []struct {
		name string
		// prepare puts c into the state in which its Node is deleted.
		prepare func(t *testing.T)
		paused  bool
	}{
		{name: "the leader", prepare: func(t *testing.T) { c.MakeLeader(t) }},
		{name: "a stopped server", prepare: func(t *testing.T) { c.Stop(t) }},
		{name: "a Node that names no member", paused: true, prepare: func(t *testing.T) {
			a.MakeLeader(t)
			c.Pause(t) // or it would put the annotation back
			a.PatchNode(t, c.Name, harness.Metadata{Annotations: map[string]*string{harness.AnnotationMemberName: nil}})
		}},
		{name: "a member that is already removed", prepare: func(t *testing.T) {
			member := c.Member(t)
			a.SetRemove(t, c.Name, "true")
			a.WaitNode(t, c.Name, harness.ShowsRemoved(member))
		}},
	}
	for _, tc := range cases {
		harness.Step(t, tc.name, func(t *testing.T) {
			old := c.Member(t)
			tc.prepare(t)
			a.DeleteNode(t, c.Name)
			rest, err := a.Members(t.Context())
			require.NoError(t, err)
			require.NotContains(t, rest, old, "the deletion finished before the member was gone")
			harness.WaitVoters(t, a, b)

			if tc.paused {
				c.Resume(t)
			}
			if c.Running() {
				harness.RequireStaysOut(t, c)
				gone := a.NodeIsGone(t, c.Name)
				harness.Consistently(t, "c neither registers nor joins", reactionTime, func(ctx context.Context) error {
					return errors.Join(gone(ctx), a.Lists(rest)(ctx))
				})
				c.Stop(t)
			}
			c.Start(t)
			a.WaitNode(t, c.Name, harness.IsReady, harness.Describes(c, harness.RequireNewMember(t, c, old)))
		})
	}
}
