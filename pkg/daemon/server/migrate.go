package server

import (
	"context"
	"io"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/recovery"
	"quorate.dev/quorate/pkg/recovery/migrate"
)

// Export fences a cluster and writes its bundle.
func Export(ctx context.Context, source migrate.Source, to migrate.Destination, newServers []string) (id string, err error) {
	return recovery.Export(ctx, source, to, newServers)
}

// Import makes a data dir that of the first server of the cluster in a bundle.
func Import(ctx context.Context, cfg *config.Server, from string, out io.Writer) error {
	return recovery.Import(ctx, cfg, from, out)
}
