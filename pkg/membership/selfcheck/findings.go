package selfcheck

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/base/reserve"
	"quorate.dev/quorate/pkg/pki/expiry"
)

const (
	// A leaf is renewed with four months left, so one with less than leafNotice is not being renewed.
	leafNotice = 30 * 24 * time.Hour
	caNotice   = 90 * 24 * time.Hour
)

// findings is all that a server has found out about itself.
type findings struct {
	programs     map[string]program
	certificates []expiry.Certificate
	// disk holds etcd's folder, at path. It is the zero value on a server without a member.
	disk reserve.Disk
	path string
	// held lists the volumes that have filled that disk.
	held reserve.Hold
}

// problems keeps figures that change out of its messages, as each change is a write to EtcdCluster.
func (f findings) problems(node string, now time.Time) (problems []api.ServerProblem) {
	add := func(reason api.ProblemReason, subject, format string, args ...any) {
		problems = append(problems, api.ServerProblem{Node: node, Reason: reason, Subject: subject, Message: fmt.Sprintf(format, args...)})
	}
	if f.disk.Lacks(0) > 0 {
		add(api.ProblemLowDiskSpace, f.path, "the %s disk that holds %s has less free space than etcd needs", humanize.IBytes(uint64(f.disk.Size)), f.path)
	}
	for _, folder := range f.held.Folders {
		add(api.ProblemLowDiskSpace, folder, "the volume in %s was filling etcd's disk, so its Pods are stopped, and the Node takes no new ones, "+
			"until %s are free or that volume is deleted", folder, humanize.IBytes(uint64(f.held.Until)))
	}
	for _, c := range f.certificates {
		reason, notice, kind := api.ProblemCertificateExpiring, leafNotice, "certificate"
		if c.CA {
			reason, notice, kind = api.ProblemCAExpiring, caNotice, "CA"
		}
		switch date := c.Expires.UTC().Format(time.DateOnly); {
		case c.Status == expiry.Unreadable:
			add(api.ProblemCertificateUnreadable, c.Name, "the %s %s is missing or damaged", kind, c.Name)
		case c.Status == expiry.Expired:
			add(reason, c.Name, "the %s %s expired on %s", kind, c.Name, date)
		case c.Expires.Sub(now) < notice:
			add(reason, c.Name, "the %s %s expires on %s", kind, c.Name, date)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(f.programs)) {
		if reason, message := f.programs[name].problem(name, now); reason != "" {
			add(reason, name, "%s", message)
		}
	}
	return problems
}
