package server

import (
	"cmp"
	"context"

	"quorate.dev/quorate/pkg/addons/diskguard"
	"quorate.dev/quorate/pkg/kube/node"
)

// guardDisk keeps Pods from filling etcd's disk. It does not wait for the Kubernetes API, as Pods run on without that.
func (p *parts) guardDisk(ctx context.Context) {
	diskguard.Run(ctx, diskguard.Values{
		Dir: p.dir, Node: p.cfg.Name, Kube: p.kube, Socket: cmp.Or(p.cfg.Runtime.Endpoint, node.ContainerdSocket),
		StoragePath: p.cfg.StoragePath, BackupDir: p.cfg.Backup.Dir,
	})
}
