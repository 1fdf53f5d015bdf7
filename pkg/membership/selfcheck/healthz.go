package selfcheck

import (
	"context"
	"crypto/tls"
	"net/http"
	"net/netip"
)

// Healthz probes a Kubernetes program that listens on this host.
//
// An operator may give the program another certificate, or close /healthz to
// anonymous callers. So the probe sends no secret, trusts any certificate as
// the kubelet's probes do, and takes a refusal as a sign of life.
func Healthz(listen netip.AddrPort) Probe {
	if listen.Addr().IsUnspecified() { // Go listens on both IP families then
		listen = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), listen.Port())
	}
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	return func(ctx context.Context) bool {
		req, err := http.NewRequestWithContext(ctx, http.MethodHead, "https://"+listen.String()+"/healthz", nil)
		if err != nil {
			return false
		}
		resp, err := client.Do(req)
		if err != nil {
			return false
		}
		_ = resp.Body.Close()
		return resp.StatusCode < http.StatusInternalServerError
	}
}
