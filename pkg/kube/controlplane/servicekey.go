package controlplane

import (
	"cmp"
	"maps"
	"net/netip"
	"path"
)

// ServiceKey returns the key in etcd by which the API server keeps its address in the kubernetes Service.
// The key ends in that address. It is "" if there is no such key.
func (c ControlPlane) ServiceKey() string {
	f := c.apiServer("")
	maps.Copy(f, byName(c.cfg.Args.APIServer))
	address, err := netip.ParseAddr(f["advertise-address"])
	if err != nil || c.cfg.Disable.APIServer || cmp.Or(f["endpoint-reconciler-type"], "lease") != "lease" {
		return ""
	}
	prefix, given := f["etcd-prefix"]
	if !given {
		prefix = "registry"
	}
	return path.Join("/", prefix, "masterleases", address.Unmap().String())
}
