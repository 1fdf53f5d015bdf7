package addons

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"golang.org/x/sync/errgroup"

	"quorate.dev/quorate/pkg/addons/applier"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/mirror"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/etcd/etcdtest"
)

func recordsOf(t *testing.T, state *State, servers ...model.Server) mirror.Copy {
	records := mirror.Copy{}
	put := func(key string, value any) {
		data, err := json.Marshal(value)
		require.NoError(t, err)
		records[key] = &mvccpb.KeyValue{Key: []byte(key), Value: data}
	}
	for _, s := range servers {
		put(string(cluster.Servers.At(s.Node)), s)
	}
	if state != nil {
		put(string(Record), state)
	}
	return records
}

func TestWhatAServerMakesOfTheRecords(t *testing.T) {
	lb, founded := []config.Addon{config.ServiceLB}, config.Shared{FoundedWithAddons: true}
	withLB := State{Enabled: lb}
	allButPolicies := slices.DeleteFunc(slices.Clone(config.AllAddons), func(a config.Addon) bool { return a == config.NetworkPolicy })
	for name, c := range map[string]struct {
		last    view
		records mirror.Copy
		enable  []config.Addon
		shared  config.Shared
		want    []config.Addon
		write   bool
	}{
		"a new cluster has all":       {records: recordsOf(t, nil, a), shared: founded, want: config.AllAddons, write: true},
		"an older cluster has none":   {records: recordsOf(t, nil, a)},
		"the record counts from then": {records: recordsOf(t, &withLB, a), shared: founded, want: lb},
		"a deleted key is put back":   {last: view{State: withLB, known: true}, records: recordsOf(t, nil, a), shared: founded, want: lb, write: true},
		"a flag is recorded":          {records: recordsOf(t, &State{}, a), enable: lb, want: lb, write: true},
		"but only by a listed server": {records: recordsOf(t, &State{}, b), enable: lb, want: lb},
		"no policies without flannel": {
			records: recordsOf(t, nil, a), shared: config.Shared{FoundedWithAddons: true, Flannel: config.FlannelNone}, want: allButPolicies, write: true,
		},
	} {
		v, write, err := c.last.takeIn(c.records, a.Node, config.AddonChoice{Enable: c.enable}, c.shared)
		require.NoError(t, err, name)
		require.True(t, v.known, name)
		require.ElementsMatch(t, c.want, v.Enabled, name)
		require.Equal(t, c.write, write, name)
	}
}

func TestDamagedRecordsTurnNothingOff(t *testing.T) {
	records := recordsOf(t, &State{Enabled: []config.Addon{config.ServiceLB}}, a, b)
	records[string(cluster.Servers.At(b.Node))].Value = []byte("{")
	v, _, err := view{}.takeIn(records, a.Node, config.AddonChoice{}, config.Shared{})
	require.NoError(t, err)
	require.Equal(t, []model.Server{a}, v.servers)
	require.True(t, v.Wants(config.ServiceLB))

	records[string(Record)].Value = []byte("{")
	_, write, err := v.takeIn(records, a.Node, config.AddonChoice{}, config.Shared{})
	require.ErrorContains(t, err, "is damaged")
	require.False(t, write)
}

func TestAServerThatCannotAnswerStopsTheMetricsAPI(t *testing.T) {
	r, old := row{word: config.MetricsServer, blocker: metricsBlocker}, []model.Server{{Node: "old", API: "x"}}
	blocked := r.next(Phase{Running: true}, old, applier.Conflict{})
	require.False(t, blocked.Running)
	require.Contains(t, blocked.Blocker, "of old")
	require.Equal(t, "APIService x is not quorate's", r.next(blocked, old, applier.Conflict{Object: "APIService x"}).Blocker)
	require.Equal(t, Phase{Running: true}, r.next(blocked, nil, applier.Conflict{}))
}

func TestPhasesAreRecorded(t *testing.T) {
	ctx, kv, running := t.Context(), etcdtest.Start(t), &Phase{Running: true}
	stored := func() cluster.Stored[State] {
		s, err := Record.Get(ctx, kv)
		require.NoError(t, err)
		return s
	}
	require.ErrorContains(t, setPhase(ctx, kv, config.ServiceLB, running), "no server has written")
	require.Zero(t, stored())

	require.NoError(t, Record.Put(ctx, kv, State{Enabled: config.AllAddons}))
	var all errgroup.Group
	for _, word := range config.AllAddons {
		all.Go(func() error { return errors.Join(setPhase(ctx, kv, word, &Phase{}), setPhase(ctx, kv, word, running)) })
	}
	require.NoError(t, all.Wait())
	before := stored()
	require.Equal(t, config.AllAddons, before.Value.running(), "none undoes another's write")

	require.NoError(t, setPhase(ctx, kv, config.ServiceLB, &Phase{}))
	require.Equal(t, before, stored(), "one that runs does not go back to being deployed")
	require.NoError(t, setPhase(ctx, kv, config.ServiceLB, nil))
	require.NotContains(t, stored().Value.Phases, config.ServiceLB)
}

func TestKeepRetriesSoonAndWakesAtAChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		m, began := &Manager{}, time.Now()
		time.AfterFunc(25*time.Second, func() { m.view.Set(view{known: true}) })
		var seconds []int
		m.keep(ctx, "test", func(context.Context, view) error {
			if seconds = append(seconds, int(time.Since(began).Seconds())); len(seconds) <= 2 {
				return errors.New("the API is away")
			}
			return nil
		})
		require.Equal(t, []int{0, 1, 2, 22, 25}, seconds)
	})
}
