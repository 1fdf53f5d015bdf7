package operator

import (
	"context"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster/registry"
)

// CheckReleases refuses to bring this release into the cluster of dir's running server while a
// server there is too old for it. A cluster that does not answer is not refused: that holds up an upgrade by itself.
func CheckReleases(ctx context.Context, dir datadir.Dir) error {
	nodes, _ := tooOld(ctx, dir)
	return registry.ErrTooOld(nodes...)
}

func tooOld(ctx context.Context, dir datadir.Dir) ([]string, error) {
	c, err := Open(dir)
	if err != nil {
		return nil, err
	}
	defer c.API.Close()
	client, err := c.Dial(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = client.Close() }()
	records, err := registry.ReadServers(ctx, client)
	if err != nil {
		return nil, err
	}
	return records.TooOld(c.Known.ClusterID), nil
}
