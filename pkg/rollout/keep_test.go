package rollout

import (
	"testing"

	"github.com/stretchr/testify/require"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

func TestSpecToRestore(t *testing.T) {
	type followed = quorum.Declaration
	three := api.Spec{Size: 3, Version: "v0.2.0"}
	for name, c := range map[string]struct {
		saved, deleted savedSpec
		followed       followed
		want           api.Spec
		complete       bool
	}{
		"a new cluster":  {complete: true},
		"the saved copy": {saved: savedSpec{"a", three}, followed: followed{Size: 3}, want: three, complete: true},
		"an edit just before the deletion": {
			saved: savedSpec{"a", three}, deleted: savedSpec{"a", api.Spec{Size: 3, Paused: true}}, followed: followed{Size: 3},
			want: api.Spec{Size: 3, Paused: true}, complete: true,
		},
		"the deletion of an earlier object": {
			saved: savedSpec{"b", three}, deleted: savedSpec{"a", api.Spec{Size: 1}}, followed: followed{Size: 3},
			want: three, complete: true,
		},
		"no copy yet": {followed: followed{Size: 3}, want: api.Spec{Size: 3}},
		"an earlier release has grown the cluster since": {
			saved: savedSpec{"a", three}, followed: followed{Size: 5}, want: api.Spec{Size: 5, Version: "v0.2.0", Paused: true},
		},
		"an earlier release has cleared the size since": {saved: savedSpec{"a", api.Spec{Size: 1}}},
		"a reset has paused it": {
			saved: savedSpec{"a", api.Spec{Size: 3}}, followed: followed{Size: 3, Paused: true}, want: api.Spec{Size: 3, Paused: true},
		},
	} {
		spec, complete := specToRestore(c.saved, c.deleted, c.followed)
		require.Equal(t, c.want, spec, name)
		require.Equal(t, c.complete, complete, name)
	}
}
