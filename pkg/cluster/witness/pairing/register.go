package pairing

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

// ErrChanged refuses a Swap whose tag is no longer the present one.
var ErrChanged = errors.New("the witness's record has changed since it was read")

// A Register is one run of a named witness.
type Register struct {
	run  string
	save func(Record) error

	mu     sync.Mutex
	record Record
	swaps  int
}

// NewRegister starts from the record that save last stored. run must be new.
func NewRegister(stored Record, run string, save func(Record) error) *Register {
	stored.Closed = stored.Winner == 0
	return &Register{run: run, save: save, record: stored}
}

func (r *Register) tag() string { return fmt.Sprint(r.run, "-", r.swaps) }

// Read implements Witness.
func (r *Register) Read(context.Context) (Record, string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.record, r.tag(), nil
}

// Swap implements Witness.
func (r *Register) Swap(_ context.Context, tag string, next Record) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if tag != r.tag() {
		return ErrChanged
	}
	if err := r.save(next); err != nil {
		return err
	}
	r.record = next
	r.swaps++
	return nil
}
