package vip

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"time"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/linkaddr"
	"quorate.dev/quorate/pkg/cluster/serverapi"
)

// firstProbeTime leaves room for a slow host.
const firstProbeTime = 600 * time.Millisecond

var errAnswers = errors.New("already answers")

// Check refuses an address that is on no link of this host, or for which a host answers that is not a server
// under serverCA. That is nil for a new cluster. It checks only the first start with an address:
// at any later one the server may be needed for quorum, and reports the fault instead.
func Check(ctx context.Context, cfg *config.Server, serverCA []byte) error {
	accepted, _ := datadir.ReadJSON[[]netip.Addr](acceptedFile(cfg)) // without it, all are checked
	for _, ip := range cfg.APIVIPs {
		if slices.Contains(accepted, ip) || cfg.Disable.APIServer {
			continue
		}
		address, err := linkaddr.Find(ip, cfg.APIVIPInterface)
		if err == nil {
			err = checkSilent(address, ip, firstProbeTime)
		}
		if errors.Is(err, errAnswers) && serverCA != nil && isOwnCluster(ctx, netip.AddrPortFrom(ip, cfg.ServerPort), serverCA) {
			continue
		}
		if err != nil {
			return fmt.Errorf("--api-vip: %w", err)
		}
	}
	return nil
}

// Accept notes that the server has started with its addresses.
func Accept(cfg *config.Server) error {
	if len(cfg.APIVIPs) == 0 {
		return datadir.Remove(acceptedFile(cfg))
	}
	return datadir.WriteJSON(acceptedFile(cfg), cfg.APIVIPs)
}

func acceptedFile(cfg *config.Server) string {
	return datadir.Dir(cfg.DataDir).Path("server", "api-vip.json")
}

func checkSilent(address linkaddr.Address, ip netip.Addr, within time.Duration) error {
	switch host, err := address.Probe(within); {
	case errors.Is(err, os.ErrPermission):
		return fmt.Errorf("holding %s needs CAP_NET_ADMIN and CAP_NET_RAW; run the server as root", ip)
	case err != nil:
		return fmt.Errorf("cannot ask for %s on %s: %w", ip, address.Interface(), err)
	case host != "":
		return fmt.Errorf("%s %w on %s, from %s; choose a free address, or take it off that host", ip, errAnswers, address.Interface(), host)
	}
	return nil
}

func isOwnCluster(ctx context.Context, address netip.AddrPort, serverCA []byte) bool {
	ctx, cancel := context.WithTimeout(ctx, stallGrace)
	defer cancel()
	_, err := serverapi.Certificate(ctx, address.String(), serverCA)
	return err == nil
}
