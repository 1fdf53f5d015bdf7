package pair

import (
	"container/heap"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"time"

	"quorate.dev/quorate/pkg/cluster/witness/pairing"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// A world is three hosts and three witnesses. A step is one event.
type world struct {
	random *rand.Rand
	now    time.Duration
	queue  queue
	steps  int
	trace  func(string)

	hosts     []*host
	witnesses map[pairing.Address]*witness
	wanted    pairing.Address
	size      int
	// calm is set once the faults have stopped. cut holds the pairs of hosts and witnesses that cannot reach each other.
	calm bool
	cut  map[[2]*place]bool
	ids  int
	// tasks are all that were ever started.
	tasks []*task

	record
}

// A place is where a message can go.
type place struct {
	name string
	// frozenUntil holds back all that is to happen there.
	frozenUntil time.Duration
}

type event struct {
	at    time.Duration
	order int
	where *place
	do    func()
}

type queue []event

func (q queue) Len() int      { return len(q) }
func (q queue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q *queue) Push(e any)   { *q = append(*q, e.(event)) }
func (q queue) Less(i, j int) bool {
	return q[i].at < q[j].at || (q[i].at == q[j].at && q[i].order < q[j].order)
}

func (q *queue) Pop() (e any) {
	e, *q = (*q)[len(*q)-1], (*q)[:len(*q)-1]
	return e
}

// broken is the panic of a promise that does not hold.
type broken struct{ error }

func (w *world) require(ok bool, format string, args ...any) {
	if !ok {
		panic(broken{fmt.Errorf(format, args...)})
	}
}

func (w *world) logf(format string, args ...any) {
	if w.trace != nil {
		w.trace(fmt.Sprintf("%8.3f ", w.now.Seconds()) + fmt.Sprintf(format, args...))
	}
}

func (w *world) newID() quorum.ID {
	w.ids++
	return quorum.ID(w.ids)
}

func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(w.random.Int64N(int64(d))) }

// oneIn is for faults, and so never true once the world is calm.
func (w *world) oneIn(n int) bool { return !w.calm && w.random.IntN(n) == 0 }

func (w *world) after(d time.Duration, where *place, do func()) {
	heap.Push(&w.queue, event{w.now + d, int(w.newID()), where, do})
}

// send loses some messages, and delays others by up to longest.
func (w *world) send(from, to *place, odds int, longest time.Duration, deliver func()) {
	delay := w.upTo(20 * time.Millisecond)
	if w.cut[[2]*place{from, to}] || w.oneIn(odds) {
		return
	} else if w.oneIn(odds) {
		delay = w.upTo(longest)
	}
	w.after(delay, to, deliver)
}

// runUntil takes steps for a time, or until done. It reports the latter.
func (w *world) runUntil(d time.Duration, done func() bool) bool {
	for end := w.now + d; w.now < end; {
		if done() {
			return true
		} else if len(w.queue) == 0 || w.queue[0].at > end {
			w.now = end
			break
		}
		e := heap.Pop(&w.queue).(event)
		if w.now = e.at; e.where.frozenUntil > w.now {
			w.after(e.where.frozenUntil-w.now+w.upTo(20*time.Millisecond), e.where, e.do)
			continue
		}
		w.steps++
		e.do()
	}
	return done()
}

func (w *world) run(d time.Duration) { w.runUntil(d, func() bool { return false }) }

// A task is a goroutine of the product's. It runs only between one wait and the next.
type task struct {
	*world
	at     *place
	resume func() (struct{}, bool)
	yield  func(struct{}) bool
	kill   func()
	waits  int
	// dead is set once its process has ended. It is then never woken.
	dead bool
}

// killed unwinds a task at the end of a schedule.
type killed struct{}

func (w *world) spawn(at *place, body func(*task)) *task {
	t := &task{world: w, at: at}
	t.resume, t.kill = iter.Pull(func(yield func(struct{}) bool) {
		defer func() {
			if cause := recover(); cause != nil && cause != (killed{}) {
				panic(cause)
			}
		}()
		t.yield = yield
		body(t)
	})
	w.tasks = append(w.tasks, t)
	w.after(0, at, func() {
		if !t.dead {
			t.resume()
		}
	})
	return t
}

// wait returns after d, or once the function that begin is given has been called.
func (t *task) wait(d time.Duration, begin func(wake func())) {
	turn := t.waits
	wake := func() {
		if t.waits == turn && !t.dead {
			t.waits++
			t.resume()
		}
	}
	t.after(d, t.at, wake)
	if begin(wake); !t.yield(struct{}{}) {
		panic(killed{})
	}
}

func (t *task) sleep(d time.Duration) { t.wait(d, func(func()) {}) }

var errTimeout = errors.New("no answer")

// call has serve run at another place. The request may arrive long after the caller has given up.
func call[T any](t *task, to *place, serve func(reply func(T, error))) (T, error) {
	const odds, longest = 12, 8 * time.Second
	var answer T
	err := errTimeout
	t.wait(500*time.Millisecond, func(wake func()) {
		t.send(t.at, to, odds, longest, func() {
			serve(func(value T, failure error) {
				t.send(to, t.at, odds, longest, func() { answer, err = value, failure; wake() })
			})
		})
	})
	return answer, err
}
