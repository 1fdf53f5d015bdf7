package e2e

import (
	"context"
	"errors"
	"strings"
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
				gone, listed := a.NodeIsGone(t, c.Name), listsServers(t, a, "a b")
				harness.Eventually(t, "c is no longer listed", listed)
				harness.Consistently(t, "c neither registers nor joins", reactionTime, func(ctx context.Context) error {
					return errors.Join(gone(ctx), a.Lists(rest)(ctx), listed(ctx))
				})
				require.Contains(t, c.Quorate(t, "member", "remove", c.Name), "has no member", "uninstalling runs this")
				c.Stop(t)
			}
			c.Start(t)
			a.WaitNode(t, c.Name, harness.IsReady, harness.Describes(c, harness.RequireNewMember(t, c, old)))
		})
	}
}

// listsServers returns a Check that EtcdCluster shows exactly these servers, which are those that an upgrade waits for.
func listsServers(t *testing.T, via *harness.Server, nodes string) harness.Check {
	return via.EtcdClusterShows(t, "{.status.servers[*].node}", "^"+nodes+"$")
}

func TestAStandbyWhoseNodeIsDeletedGetsNoSeat(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, harness.EtcdOnly, harness.EtcdAndAPI)
	a, api := cluster.Servers[0], cluster.Servers[1]
	harness.Eventually(t, "EtcdCluster is there", api.SpecIsMet(t))
	a.MakeLeader(t)
	scale(t, api, 1)
	alone := harness.WaitVoters(t, a)
	running, frozen := cluster.Add(t, harness.EtcdOnly), cluster.Add(t, harness.EtcdOnly)
	running.Start(t)
	frozen.Start(t)
	api.WaitNode(t, running.Name, harness.HasFinalizer)
	api.WaitNode(t, frozen.Name, harness.HasFinalizer)
	entry := a.GetKey(t, "/quorate/servers/"+running.Name)

	harness.Step(t, "whether it runs, hangs or has the only API", func(t *testing.T) {
		frozen.Pause(t)
		for _, s := range []*harness.Server{running, frozen, api} {
			api.DeleteNode(t, s.Name)
		}
		scale(t, api, 3)
		frozen.Resume(t)
		harness.Eventually(t, "no standby is left", api.ConditionIs(t, "Progressing", "^True MissingServers 1 of 3"))
		// The leader would have no API without that entry.
		listed := listsServers(t, api, "a b")
		harness.Eventually(t, "the others are no longer listed", listed)
		harness.Consistently(t, "all stay out", reactionTime, func(ctx context.Context) error {
			return errors.Join(a.Lists(alone)(ctx), listed(ctx))
		})
		for _, s := range []*harness.Server{running, frozen, api} {
			require.Len(t, s.WaitLog(t, "Node "+s.Name+" was deleted. "), 1)
			harness.Eventually(t, "its status says how to return", func(context.Context) error {
				status := s.Notified("STATUS")
				return harness.Expect(strings.Contains(status, "removed with its Node") && strings.Contains(status, "restart"), "%q", status)
			})
		}
	})
	harness.Step(t, "a restart brings it back", func(t *testing.T) {
		frozen.Restart(t)
		harness.WaitVoters(t, a, frozen)
		api.WaitNode(t, frozen.Name, harness.IsReady)
	})
	harness.Step(t, "an entry that an older server left behind is dropped", func(t *testing.T) {
		running.Stop(t)
		a.PutKey(t, "/quorate/servers/"+running.Name, entry)
		harness.Eventually(t, "it is listed", listsServers(t, api, "a b c d"))
		harness.Eventually(t, "it is gone", listsServers(t, api, "a b d"))
	})
}
