// Package firewall keeps Pods connected on a host whose packet filter others change too.
//
// A packet must pass every nftables table, so accepting it in a table of one's own does not undo another's
// drop. Where iptables drops forwarded packets by default, as Docker and ufw have it, the package appends
// rules to that chain. For any other firewall it names the command to run, as that firewall's next reload would
// undo a change. And it puts the cluster's tables back after `nft flush ruleset`.
package firewall

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/watched"
)

const (
	checkInterval  = 3 * time.Second
	commandTimeout = 30 * time.Second
	// adviceInterval is how often the other firewalls' tables are read, which may be large.
	adviceInterval = time.Minute
)

const ownTable = "ip quorate"

// ownRules keep other hosts and Pods away from 127.0.0.0/8. A hostPort turns on route_localnet, which would let them in.
const ownRules = `add table ip quorate
delete table ip quorate
table ip quorate {
	chain loopback {
		type filter hook input priority filter
		ip daddr != 127.0.0.0/8 accept
		iif lo accept
		ct state established,related accept
		ct status dnat accept
		drop
	}
}
`

var (
	// childTables are written whole only when their programs start.
	childTables = []string{"ip kube-proxy", "ip6 kube-proxy", "ip flannel-ipv4", "ip6 flannel-ipv6"}
	// hostPortTables are written only when a Pod starts, so a copy is kept.
	hostPortTables = []string{"ip cni_hostport", "ip6 cni_hostport"}
)

// A Controller looks after one host's rules.
type Controller struct {
	// PodRanges are those whose traffic must be forwarded. They are empty if a plugin of the operator's sees to that.
	PodRanges []netip.Prefix
	// Losses counts the times that kube-proxy and flannel have lost their rules, and so must start again.
	Losses watched.Value[int]

	tables    []string
	hostPorts map[string]string
	trouble   logging.Once
}

// Run keeps the rules in place until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	var advised time.Time
	var advice logging.Once
	for {
		c.Ensure(ctx)
		if time.Since(advised) > adviceInterval {
			if blocks := Blocks(ctx, c.PodRanges); len(blocks) > 0 {
				advice.Warnf("Pods cannot reach other hosts: %s", strings.Join(blocks, "; and "))
			}
			advised = time.Now()
		}
		if !watched.Pause(ctx, checkInterval, nil) {
			return
		}
	}
}

// Ensure repairs what is missing now, and logs what it cannot.
func (c *Controller) Ensure(ctx context.Context) {
	if err := errors.Join(c.keepTables(ctx), allowForwarding(ctx, c.PodRanges)); err != nil && ctx.Err() == nil {
		c.trouble.Warnf("Cannot keep this host's packet filter in order for Pods: %v", err)
	}
}

// Tables lists the host's nftables tables, each as "FAMILY NAME".
func Tables(ctx context.Context) (tables []string, err error) {
	listing, err := command(ctx, "", "nft", "list", "tables")
	for line := range strings.Lines(listing) {
		tables = append(tables, strings.TrimSpace(strings.TrimPrefix(line, "table ")))
	}
	return tables, err
}

// Apply runs an nft script, which is one transaction.
func Apply(ctx context.Context, script string) error {
	_, err := command(ctx, script, "nft", "-f", "/dev/stdin")
	return err
}

func (c *Controller) keepTables(ctx context.Context) error {
	present, err := Tables(ctx)
	if err != nil {
		return err
	}
	first := c.hostPorts == nil
	if first {
		c.hostPorts = map[string]string{}
	}
	// Its own table counts too: by now kube-proxy may have made its table again, with only the latest change in it.
	gone := func(table string) bool { return slices.Contains(c.tables, table) && !slices.Contains(present, table) }
	if gone(ownTable) || slices.ContainsFunc(childTables, gone) {
		logrus.Warn("The cluster's nftables rules were deleted, as by a reload of the firewall; writing them again")
		c.Losses.Set(c.Losses.Get() + 1)
	}
	if c.tables = present; first || !slices.Contains(present, ownTable) {
		if err = Apply(ctx, ownRules); err == nil {
			c.tables = append(c.tables, ownTable)
		}
	}
	for _, table := range hostPortTables {
		err = errors.Join(err, c.keepCopy(ctx, table, slices.Contains(present, table)))
	}
	return err
}

// keepCopy copies a table that is present, and puts back one that is not.
func (c *Controller) keepCopy(ctx context.Context, table string, present bool) error {
	if !present {
		if c.hostPorts[table] == "" {
			return nil
		}
		return Apply(ctx, c.hostPorts[table])
	}
	rules, err := listTable(ctx, table)
	if err == nil {
		c.hostPorts[table] = rules
	}
	return err
}

func listTable(ctx context.Context, table string) (string, error) {
	family, name, _ := strings.Cut(table, " ")
	return command(ctx, "", "nft", "list", "table", family, name)
}

func command(ctx context.Context, input, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w: %.300s", program, strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(output), nil
}
