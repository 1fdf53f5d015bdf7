package addons

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

// recorder notes its calls, and fails the first few.
type recorder struct {
	name     string
	failures int
	calls    *[]string
}

func (*recorder) OnMissing(context.Context, func()) {}

func (r *recorder) Deploy(context.Context) error  { return r.note("deploy ") }
func (r *recorder) Destroy(context.Context) error { return r.note("destroy ") }

func (r *recorder) note(call string) error {
	*r.calls = append(*r.calls, call+r.name)
	if r.failures--; r.failures >= 0 {
		return errors.New("the API is away")
	}
	return nil
}

func TestOneFailingAddonHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls []string
		Deploy(t.Context(), []Addon{{Component: &recorder{"a", 1, &calls}}, {Component: &recorder{"b", 0, &calls}, Disabled: true}})
		require.Equal(t, []string{"deploy a", "destroy b", "deploy a", "destroy b"}, calls)
	})
}
