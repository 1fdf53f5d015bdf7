package migrate

import (
	"context"
	"fmt"
	"slices"

	"quorate.dev/quorate/pkg/base/failpoint"
)

// Verify has every component check its part, and returns what puts them all in place.
func (b *Bundle) Verify(ctx context.Context, components []Migrator, say func(string, ...any)) (apply func() error, err error) {
	for name := range b.parts {
		if !slices.ContainsFunc(components, func(c Migrator) bool { return c.Name() == name }) {
			return nil, fmt.Errorf("the bundle holds %q, which this quorate would lose; use the source's release or a later one", name)
		}
	}
	components = slices.DeleteFunc(slices.Clone(components), func(c Migrator) bool {
		_, optional := c.(Optional)
		return optional && b.parts[c.Name()] == nil
	})
	steps := make([]func() error, len(components))
	for i, c := range components {
		if b.parts[c.Name()] == nil {
			return nil, fmt.Errorf("the bundle lacks %s; run the export again with another --to", c.Name())
		}
		if steps[i], err = c.Restore(ctx, b.parts[c.Name()].Contents()); err != nil {
			return nil, fmt.Errorf("%s: %w", c.Name(), err)
		}
	}
	return func() error {
		for i, step := range steps {
			if err := step(); err != nil {
				return fmt.Errorf("%s: %w; run the restore again", components[i].Name(), err)
			}
			say("Restored %s", components[i].Name())
			failpoint.Reach("restored-" + components[i].Name())
		}
		return nil
	}, nil
}
