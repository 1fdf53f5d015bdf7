package apiservice

import (
	"net/netip"
	"path"
	"slices"

	"quorate.dev/quorate/pkg/cluster/model"
)

// addressOf returns the address that a server puts into the Service, or "".
func addressOf(s model.Server) string {
	if s.ServiceKey == "" {
		return ""
	}
	return path.Base(s.ServiceKey)
}

// unserved returns the servers that are down, and whose address leads to no server that is up.
func unserved(servers []model.Server, down []string) (gone []model.Server) {
	for _, s := range servers {
		shared := slices.ContainsFunc(servers, func(other model.Server) bool { return !slices.Contains(down, other.Node) && mayShare(other, s) })
		if s.ServiceKey != "" && slices.Contains(down, s.Node) && !shared {
			gone = append(gone, s)
		}
	}
	return gone
}

func mayShare(other, s model.Server) bool {
	if other.Failover || other.API == "" {
		return addressOf(other) == addressOf(s)
	}
	// An earlier release does not say what it advertises. It may be any address but that of another's own host.
	own, err := netip.ParseAddrPort(s.API)
	return err != nil || own.Addr().String() != addressOf(s)
}

// toDrop returns those of gone that are listed, or none if that would leave the list empty.
func toDrop(gone []model.Server, listed []string) []model.Server {
	if !slices.ContainsFunc(listed, func(address string) bool { return !advertises(gone, address) }) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(gone), func(s model.Server) bool { return !slices.Contains(listed, addressOf(s)) })
}

func advertises(servers []model.Server, address string) bool {
	return slices.ContainsFunc(servers, func(s model.Server) bool { return addressOf(s) == address })
}
