package main

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"github.com/flannel-io/flannel/pkg/lease"
	"github.com/flannel-io/flannel/pkg/subnet"
)

type object = map[string]any

// conflist configures the bridge plugin directly, which spares flannel's own CNI plugin.
func conflist(config *subnet.Config, own *lease.Lease, mtu int, ipamDir string) object {
	var ranges [][]object
	var routes []object
	if config.EnableIPv4 {
		ranges = append(ranges, []object{{"subnet": own.Subnet.String()}})
		routes = append(routes, object{"dst": config.Network.String()})
	}
	if config.EnableIPv6 {
		ranges = append(ranges, []object{{"subnet": own.IPv6Subnet.String()}})
		routes = append(routes, object{"dst": config.IPv6Network.String()})
	}
	return object{
		"name":       "cbr0",
		"cniVersion": "1.0.0",
		"plugins": []object{{
			"type":             "bridge",
			"bridge":           "cni0",
			"isDefaultGateway": true,
			"hairpinMode":      true,
			"forceAddress":     true,
			"mtu":              mtu,
			"ipam":             object{"type": "host-local", "ranges": ranges, "routes": routes, "dataDir": ipamDir},
		}, {
			"type":         "portmap",
			"backend":      "nftables",
			"capabilities": object{"portMappings": true},
		}, {
			"type":         "bandwidth",
			"capabilities": object{"bandwidth": true},
		}},
	}
}

// writeCNI replaces path atomically, because containerd reads it as soon as it changes.
func writeCNI(path string, list object) error {
	data, err := json.MarshalIndent(list, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	next, err := os.Create(path + ".tmp")
	if err != nil {
		return err
	}
	_, err = next.Write(append(data, '\n'))
	if err := errors.Join(err, next.Sync(), next.Close()); err != nil {
		return err
	}
	return os.Rename(next.Name(), path)
}
