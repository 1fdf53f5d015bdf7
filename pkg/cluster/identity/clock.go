package identity

import (
	"fmt"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/pki"
)

// CheckClock refuses a time at which one of the CAs is not valid. Every connection would fail then,
// which looks like a lost quorum.
func CheckClock(authorities pki.Authorities, now time.Time) error {
	show := func(t time.Time) string { return t.UTC().Format(time.RFC3339) }
	for _, name := range datadir.CANames {
		certs, _ := certutil.ParseCertsPEM(authorities.CAs[name].Cert) // damage is for others to report
		for _, ca := range certs {
			if now.Before(ca.NotBefore) || now.After(ca.NotAfter) {
				return fmt.Errorf("this host's clock reads %s, and the cluster's CA %s is valid only from %s to %s; set the clock (`timedatectl set-ntp true`)",
					show(now), name, show(ca.NotBefore), show(ca.NotAfter))
			}
		}
	}
	return nil
}
