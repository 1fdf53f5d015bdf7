package config

import (
	"errors"
	"slices"
)

// maxProblems keeps the wrong file, read as a config file, from filling the log.
const maxProblems = 50

// Problems lists all that is wrong, so that an operator need not start once for each. Its text has a line for each.
type Problems []error

// Add appends each error that is not nil and not listed yet, and the parts of one that is a Problems.
func (p *Problems) Add(errs ...error) {
	for _, err := range errs {
		if many, ok := err.(Problems); ok { //nolint:errorlint // one that is wrapped has a text of its own
			p.Add(many...)
		} else if err != nil && !p.full() && !slices.ContainsFunc(*p, func(old error) bool { return old.Error() == err.Error() }) {
			*p = append(*p, err)
		}
	}
}

func (p Problems) full() bool { return len(p) >= maxProblems }

// Err returns p, or nil if it is empty.
func (p Problems) Err() error {
	if len(p) == 0 {
		return nil
	}
	return p
}

func (p Problems) Error() string { return errors.Join(p...).Error() }

// Unwrap lets errors.Is and errors.As look at each problem.
func (p Problems) Unwrap() []error { return p }
