package faults

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	applycore "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/kubernetes"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"

	"quorate.dev/quorate/tests/harness"
)

const registers = 3

// A call is one client's read, write or compare-and-swap of a register, which is a ConfigMap.
type call struct {
	register string
	// value is what was read or written. A swap writes it only if the register holds expected.
	writes, swaps   bool
	value, expected string
}

var model = porcupine.Model{
	Partition: func(history []porcupine.Operation) [][]porcupine.Operation {
		byRegister := map[string][]porcupine.Operation{}
		for _, op := range history {
			byRegister[op.Input.(call).register] = append(byRegister[op.Input.(call).register], op)
		}
		return slices.Collect(maps.Values(byRegister))
	},
	Init: func() any { return "" },
	Step: func(state, input, _ any) (bool, any) {
		c := input.(call)
		return (c.writes || state == c.value) && (!c.swaps || state == c.expected), c.value
	},
}

// clients work on one round's registers through every API server, and watch them.
type clients struct {
	label string
	apis  []typedcore.ConfigMapInterface
	began time.Time

	stopWork, stopWatch context.CancelFunc
	working, watching   sync.WaitGroup

	mu sync.Mutex
	// done holds the calls that succeeded, and doubtful the writes whose outcome is unknown.
	done, doubtful []porcupine.Operation
	// written and watched hold the resource versions that were acknowledged, and that the watcher got.
	written, watched []int64
	// expired lists the stretches that the watcher was told it could no longer have.
	expired [][2]int64
}

func version(object metav1.Object) int64 {
	n, _ := strconv.ParseInt(object.GetResourceVersion(), 10, 64)
	return n
}

func startClients(t *testing.T, kubes map[*harness.Server]*kubernetes.Clientset, seed uint64) *clients {
	c := &clients{label: fmt.Sprintf("round-%x", seed), began: time.Now()}
	for _, kube := range kubes {
		c.apis = append(c.apis, kube.CoreV1().ConfigMaps(metav1.NamespaceDefault))
	}
	var from int64
	for i := range registers {
		harness.Eventually(t, "a register is made", func(ctx context.Context) error {
			made, err := c.apis[0].Apply(ctx, applycore.ConfigMap(fmt.Sprint(c.label, "-", i), metav1.NamespaceDefault).
				WithLabels(map[string]string{c.label: ""}).WithData(map[string]string{"value": ""}), metav1.ApplyOptions{FieldManager: "test"})
			if err == nil {
				from = version(made)
			}
			return err
		})
	}
	var work, watch context.Context
	work, c.stopWork = context.WithCancel(t.Context())
	watch, c.stopWatch = context.WithCancel(t.Context())
	for i, api := range c.apis {
		c.working.Go(func() { c.work(work, i, api, rand.New(rand.NewPCG(seed, uint64(i)))) })
	}
	c.watching.Go(func() { c.watch(watch, from) })
	return c
}

func (c *clients) work(ctx context.Context, id int, api typedcore.ConfigMapInterface, random *rand.Rand) {
	for n := 0; ctx.Err() == nil; n++ {
		name, value := fmt.Sprint(c.label, "-", random.IntN(registers)), fmt.Sprint(id, "-", n)
		switch random.IntN(3) {
		case 0:
			c.try(id, call{register: name, writes: true, value: value}, func(ctx context.Context) (*corev1.ConfigMap, error) {
				return api.Patch(ctx, name, types.MergePatchType, fmt.Appendf(nil, `{"data": {"value": %q}}`, value), metav1.PatchOptions{})
			})
		default:
			read := c.try(id, call{register: name}, func(ctx context.Context) (*corev1.ConfigMap, error) { return api.Get(ctx, name, metav1.GetOptions{}) })
			if read != nil && random.IntN(2) == 0 {
				swap := call{name, true, true, value, read.Data["value"]}
				read.Data["value"] = value
				c.try(id, swap, func(ctx context.Context) (*corev1.ConfigMap, error) {
					return api.Update(ctx, read, metav1.UpdateOptions{})
				})
			}
		}
		select {
		case <-ctx.Done():
		case <-time.After(100 * time.Millisecond): // the pace of the load
		}
	}
}

func (c *clients) try(id int, input call, do func(context.Context) (*corev1.ConfigMap, error)) *corev1.ConfigMap {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	start := time.Since(c.began)
	result, err := do(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	op := porcupine.Operation{ClientId: id, Input: input, Call: int64(start), Return: int64(time.Since(c.began))}
	switch {
	case err != nil && input.writes:
		op.Return = math.MaxInt64
		c.doubtful = append(c.doubtful, op)
		fallthrough
	case err != nil:
		return nil
	case input.writes:
		c.written = append(c.written, version(result))
	default:
		input.value = result.Data["value"]
		op.Input = input
	}
	c.done = append(c.done, op)
	return result
}

// watch follows the registers, resuming through the next server whenever one fails or goes quiet.
func (c *clients) watch(ctx context.Context, last int64) {
	for turn, tooOld := 0, 0; ctx.Err() == nil; turn++ {
		api := c.apis[turn%len(c.apis)]
		short, cancel := context.WithTimeout(ctx, 2*time.Second)
		if tooOld >= len(c.apis) { // an API server that restarts forgets what came before
			if list, err := api.List(short, metav1.ListOptions{LabelSelector: c.label}); err == nil {
				next, _ := strconv.ParseInt(list.ResourceVersion, 10, 64)
				c.mu.Lock()
				c.expired, last, tooOld = append(c.expired, [2]int64{last, next}), next, 0
				c.mu.Unlock()
			}
		}
		if stream, err := api.Watch(short, metav1.ListOptions{LabelSelector: c.label, ResourceVersion: fmt.Sprint(last)}); err == nil {
			for event := range stream.ResultChan() {
				if object, ok := event.Object.(*corev1.ConfigMap); ok {
					c.mu.Lock()
					last, tooOld = version(object), 0
					c.watched = append(c.watched, last)
					c.mu.Unlock()
				} else if apierrors.IsResourceExpired(apierrors.FromObject(event.Object)) {
					tooOld++
				}
			}
		}
		cancel()
		time.Sleep(100 * time.Millisecond) // the pace of retries
	}
}

func (c *clients) stop() {
	c.stopWork()
	c.working.Wait()
	c.stopWatch()
	c.watching.Wait()
}

// awaitWrite waits until some write has been acknowledged.
func (c *clients) awaitWrite(t *testing.T) {
	harness.Eventually(t, "a write succeeds", func(context.Context) error {
		c.mu.Lock()
		defer c.mu.Unlock()
		return harness.Expect(len(c.written) > 0, "none has")
	})
}

// verdict ends the work, and checks what the clients and the watcher saw.
func (c *clients) verdict() error {
	c.stopWork()
	c.working.Wait()
	if len(c.written) == 0 {
		return errors.New("no write succeeded in a whole round")
	}
	// A last read of each register shows any acknowledged write that has been lost.
	for i := range registers {
		name := fmt.Sprint(c.label, "-", i)
		if err := harness.Within(harness.Deadline, func(context.Context) error {
			return harness.Expect(c.try(0, call{register: name}, func(ctx context.Context) (*corev1.ConfigMap, error) {
				return c.apis[0].Get(ctx, name, metav1.GetOptions{})
			}) != nil, "%s cannot be read", name)
		}); err != nil {
			return err
		}
	}
	if err := harness.Within(harness.Deadline, c.checkWatch); err != nil {
		return err
	}
	// A doubtful write that nobody read may as well not have happened.
	history := slices.Concat(c.done, slices.DeleteFunc(c.doubtful, func(write porcupine.Operation) bool {
		return !slices.ContainsFunc(c.done, func(op porcupine.Operation) bool { return op.Input.(call).value == write.Input.(call).value })
	}))
	if result := porcupine.CheckOperationsTimeout(model, history, time.Minute); result != porcupine.Ok {
		return fmt.Errorf("the history of %d calls is not linearizable (%s): %v", len(history), result, history)
	}
	return nil
}

func (c *clients) checkWatch(context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.IsSorted(c.watched) || len(slices.Compact(slices.Clone(c.watched))) != len(c.watched) {
		return fmt.Errorf("the watcher got events out of order, or twice: %v", c.watched)
	}
	for _, v := range c.written {
		if !slices.Contains(c.watched, v) && !slices.ContainsFunc(c.expired, func(gap [2]int64) bool { return gap[0] < v && v <= gap[1] }) {
			return fmt.Errorf("the watcher never got the write at resource version %d", v)
		}
	}
	return nil
}

func TestClientChecksCanFail(t *testing.T) {
	in := func(at int64, c call) porcupine.Operation {
		return porcupine.Operation{Input: c, Call: at, Return: at + 1}
	}
	write := in(0, call{writes: true, value: "1"})
	require.True(t, porcupine.CheckOperations(model, []porcupine.Operation{write, in(2, call{value: "1"})}))
	require.False(t, porcupine.CheckOperations(model, []porcupine.Operation{write, in(2, call{value: ""})}), "a lost write")
	require.False(t, porcupine.CheckOperations(model, []porcupine.Operation{write, in(2, call{"", true, true, "2", ""})}), "a swap of a stale value")
	require.ErrorContains(t, (&clients{written: []int64{2}, watched: []int64{1, 3}}).checkWatch(t.Context()), "never got")
	require.ErrorContains(t, (&clients{watched: []int64{3, 1}}).checkWatch(t.Context()), "out of order")
}
