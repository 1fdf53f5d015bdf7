// Package witness wires `quorate witness` together: the host that keeps the record, and its announcements.
package witness

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime/debug"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/version"
	"quorate.dev/quorate/pkg/cluster/join"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/cluster/witness"
	"quorate.dev/quorate/pkg/etcd/proxy"
	"quorate.dev/quorate/pkg/pki/token"
)

const askTimeout = 4 * time.Second

type daemon struct {
	cfg     *config.Witness
	address netip.AddrPort
	host    *witness.Host
	token   token.Token
	// status is what was last said of it.
	status string
}

// Run runs a witness until ctx ends.
func Run(ctx context.Context, cfg *config.Witness) error {
	claim, err := datadir.Open(datadir.Dir(cfg.DataDir))
	if err != nil {
		return err
	}
	defer claim.Close()
	d := &daemon{cfg: cfg, address: netip.AddrPortFrom(cfg.IP(), cfg.Port)}
	l, err := d.prepare(claim.Dir)
	if err != nil {
		return err
	}
	defer func() { _ = l.Close() }()
	log, err := logging.Setup(cfg.Log, cfg.Warnings...)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	if len(d.host.Stored().Trust.PeerCA) == 0 {
		if err := d.enrol(ctx, claim); ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
	}
	debug.FreeOSMemory() // what the binary's other programs have left at their start
	logrus.Infof("Starting quorate %s as witness %s on %s, with data in %s", version.Quorate, cfg.Name, d.address, claim.Dir)

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	parts := process.NewGroup(fail)
	parts.Try(func(ctx context.Context) error { return d.host.Serve(ctx, l) })
	parts.Run(func(ctx context.Context) {
		run.Loop{Name: "announce this witness", Every: witness.AnnounceInterval}.Run(ctx, d.announce)
	})
	process.NotifyReady()
	<-ctx.Done()
	process.NotifyStopping()
	parts.Stop()
	return process.Failure(ctx)
}

// prepare finds what would stop the witness later, while nothing has been written.
func (d *daemon) prepare(dir datadir.Dir) (_ net.Listener, err error) {
	if datadir.Exists(dir.State()) || datadir.Exists(dir.Agent("state.json")) {
		return nil, fmt.Errorf("data dir %s is a server's or an agent's; give the witness another --data-dir, or name an agent in spec.witness", dir)
	}
	if d.cfg.JoinURL == "" || d.cfg.Token == "" {
		return nil, errors.New("a witness needs --server and a token; give --token or --token-file, from server/agent-token in a server's data dir")
	}
	if d.token, err = token.Parse(d.cfg.Token, token.Agent); err != nil {
		return nil, err
	}
	if d.token.User == token.Server {
		return nil, errors.New("that is the server token, with which this host could read the cluster's keys; give the witness the one in server/agent-token")
	}
	if d.host, err = witness.Open(dir); err != nil {
		return nil, err
	}
	return proxy.Listen(d.address, "the witness")
}

func (d *daemon) announcement() witness.Announcement {
	return d.host.Announcement(d.cfg.Name, d.address)
}

func (d *daemon) enrol(ctx context.Context, claim *datadir.Claim) error {
	welcome, err := join.Call(ctx, &d.cfg.Node, witness.Announce, d.announcement())
	if err != nil {
		return err
	}
	join.WarnIfUnpinned(&d.cfg.Node)
	if err := claim.Create(); err != nil {
		return err
	}
	return d.host.Enrol(welcome.Trust, d.token.CAHash)
}

// announce tells the first server that answers where this witness is, unless the servers call it anyway.
func (d *daemon) announce(ctx context.Context) error {
	if d.host.InUse() {
		d.say("two servers use this witness")
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	stored := d.host.Stored()
	client := serverapi.NewPasswordClient(stored.Trust.ServerCA, d.token)
	defer client.Close()
	urls := slices.Compact(slices.Sorted(slices.Values(append([]string{d.cfg.JoinURL}, stored.Trust.Servers...))))
	var failure error
	for url, answer := range witness.Announce.CallEach(ctx, client, urls, d.announcement()) {
		switch {
		case answer.Err == nil && answer.Reply.Named:
			d.say("spec.witness names this witness; it is used while there are two voters")
			return d.host.Learn(answer.Reply.Trust)
		case answer.Err == nil:
			d.say(fmt.Sprintf("spec.witness of EtcdCluster/default does not name %s yet", d.cfg.Name))
			return d.host.Learn(answer.Reply.Trust)
		case errors.As(answer.Err, new(x509.UnknownAuthorityError)):
			failure = d.catchUp(ctx, url)
		case !serverapi.Final(failure): // a refusal says most
			failure = answer.Err
		}
	}
	d.say("no server has answered this witness")
	return failure
}

// catchUp trusts a server whose CA is unknown only by a token that is new, and pins it. The old one's CA may have leaked.
func (d *daemon) catchUp(ctx context.Context, url string) error {
	if d.token.CAHash == "" || d.token.CAHash == d.host.Stored().Pin {
		return fmt.Errorf("%s has a CA that this witness does not know, as after a rotation that it has missed; "+
			"set its token to the full one in server/agent-token on a server, and restart it", url)
	}
	client, err := serverapi.NewTokenClient(ctx, url, d.token)
	if err != nil {
		return err
	}
	defer client.Close()
	welcome, err := witness.Announce.Call(ctx, client, url, d.announcement())
	if err != nil {
		return err
	}
	return d.host.Enrol(welcome.Trust, d.token.CAHash)
}

func (d *daemon) say(status string) {
	if status != d.status {
		d.status = status
		logrus.Infof("Witness: %s", status)
		process.NotifyStatus(status)
	}
}
