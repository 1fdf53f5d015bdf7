package restart

import "time"

// StuckAfter is how long one step of a server's restart may last before an operator should look into it.
const StuckAfter = 5 * time.Minute

// A Timer measures for how long something has stayed the same. The zero value has seen nothing yet.
type Timer[T comparable] struct {
	value   T
	since   time.Time
	running bool
}

// Observe takes the present value, and returns for how long it has held, and whether it is new.
func (t *Timer[T]) Observe(value T, now time.Time) (age time.Duration, changed bool) {
	if changed = !t.running || value != t.value; changed {
		*t = Timer[T]{value, now, true}
	}
	return now.Sub(t.since), changed
}
