package kube

import (
	"context"
)

// A Component is one thing that quorate puts in place. Both methods can be run twice.
type Component interface {
	// Deploy makes it as it should be.
	Deploy(ctx context.Context) error
	// Destroy removes all that Deploy made. What is already gone is no error.
	Destroy(ctx context.Context) error
	// OnMissing calls missing whenever one of its objects is found not to exist, until ctx ends.
	OnMissing(ctx context.Context, missing func())
}
