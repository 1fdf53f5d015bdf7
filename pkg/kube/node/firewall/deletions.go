package firewall

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"syscall"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// OnDeletion calls deleted, which must not block, as soon as a table ("FAMILY NAME") or one of its rules may have been.
// It returns when ctx ends, or if the kernel does not tell.
func OnDeletion(ctx context.Context, table string, deleted func()) error {
	socket, err := nl.Subscribe(unix.NETLINK_NETFILTER, unix.NFNLGRP_NFTABLES)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, socket.Close)
	_, name, _ := strings.Cut(table, " ")
	isDeletion := func(m syscall.NetlinkMessage) bool {
		kind := m.Header.Type &^ (unix.NFNL_SUBSYS_NFTABLES << 8)
		return (kind == unix.NFT_MSG_DELTABLE || kind == unix.NFT_MSG_DELRULE) && bytes.Contains(m.Data, []byte(name+"\x00"))
	}
	for {
		switch messages, _, err := socket.Receive(); {
		case ctx.Err() != nil:
			return nil // closing the socket has caused it
		case errors.Is(err, unix.ENOBUFS), slices.ContainsFunc(messages, isDeletion): // the first means that messages were lost
			deleted()
		case err != nil:
			return err
		}
	}
}

// HasGoto reports whether a table has a chain with a rule that leads to another chain.
func HasGoto(ctx context.Context, table, chain string) bool {
	family, name, _ := strings.Cut(table, " ")
	rules, _ := command(ctx, "", "nft", "list", "chain", family, name, chain) // writing it says why nft does not work
	return slices.Contains(strings.Fields(rules), "goto")
}
