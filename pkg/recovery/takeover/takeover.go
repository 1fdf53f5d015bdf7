// Package takeover turns a K3s host into one of quorate, and back.
//
// It first makes a plan, which only reads. It then stops K3s, writes a data dir from K3s's, and starts quorate.
// K3s's data is never changed. After a kill at any step, the same command goes on, and a rollback undoes it.
package takeover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/failpoint"
	"quorate.dev/quorate/pkg/base/term"
	"quorate.dev/quorate/pkg/pki/token"
)

// Options are an operator's choices.
type Options struct {
	// From is K3s's data dir or a snapshot, K3sConfig its config file, and Unit its systemd unit. Each may be empty.
	From, K3sConfig, Unit string
	// Without names settings of K3s to leave out, and Args holds flags of `quorate server`, which beat K3s's.
	Without, Args []string
	// Check only reports. NoInstall only writes a data dir, and Rehearsal does so beside a K3s that still runs.
	Check, NoInstall, Rehearsal bool
	// AcceptOlder lets a server follow although its own K3s data is newer than what was taken over.
	AcceptOlder bool

	// Installer is the text of install.sh.
	Installer string
	// CheckServer reports what is wrong with a server's settings. SetAgentPassword gives a new agent its node's password.
	CheckServer      func(context.Context, *config.Server) error
	SetAgentPassword func(datadir.Dir, string) error
	Out              io.Writer
	// Terminal is where the operator is asked, or nil.
	Terminal io.Reader
}

const journalFile = ownEtc + "/takeover.json"

// A journal is written before a takeover changes a host, and says how to go on or back.
type journal struct {
	Format int       `json:"format"`
	Began  time.Time `json:"began"`
	// Unit is K3s's.
	Unit    string      `json:"unit"`
	Role    role        `json:"role"`
	DataDir datadir.Dir `json:"dataDir"`
	// Files are those that it writes outside the data dir.
	Files []string `json:"files"`
	// Pods are quorate's, and First is the server that this host follows, if any.
	Pods  podsOf      `json:"pods,omitzero"`
	First firstServer `json:"first,omitzero"`
	// Needs lists what still depends on K3s's folders.
	Needs []string `json:"needs,omitempty"`
	// StartK3s is set if a rollback starts K3s. One that the operator had stopped stays so, unless quorate has had a data dir here.
	StartK3s bool `json:"startK3s,omitempty"`
	// RollingBack is set once a rollback has begun, and Committed once there can be none.
	RollingBack bool `json:"rollingBack,omitempty"`
	Committed   bool `json:"committed,omitempty"`
}

// A run is one call of the command.
type run struct {
	Options
	own settings
	dir datadir.Dir
	// scratch is a folder that only this run uses.
	scratch string
	// journal and resumed are what an earlier run has left, or zero.
	journal journal
	resumed record
	// secret is K3s's token.
	secret string
}

func (r *run) say(format string, args ...any) { term.Say(r.Out, format, args...) }

func (r *run) goAhead(ctx context.Context) error {
	if r.Terminal != nil && !term.GoAhead(ctx, r.Terminal, r.Out) {
		return errors.New("nothing was changed")
	}
	return nil
}

// ownEnv leaves K3s's variables to K3s, apart from its token: K3S_DATA_DIR must not name quorate's.
func ownEnv(name string) string {
	if strings.HasPrefix(name, "K3S_") && !strings.HasPrefix(name, "K3S_TOKEN") {
		return ""
	}
	return os.Getenv(name)
}

// with reads the operator's flags and an earlier run's files, and keeps other runs out meanwhile.
func with(o Options, do func(*run) error) (err error) {
	r := &run{Options: o}
	given, problems, err := config.ReadGiven(o.Args, hostWith(nowhere, ownEnv))
	for _, g := range given {
		problems.Add(g.Refusal)
	}
	if err = cmp.Or(err, problems.Err()); err != nil {
		return err
	}
	r.own, r.NoInstall = settingsOf(given), o.NoInstall || o.Rehearsal
	if r.From != "" {
		if r.From, err = filepath.Abs(r.From); err != nil {
			return err
		}
	}
	if !r.NoInstall && os.Geteuid() == 0 {
		if r.journal, err = readVersioned(journalFile, func(j journal) int { return j.Format }); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	} else if !r.NoInstall && !r.Check {
		return errors.New("stopping and starting services needs root; run this as root, or add --no-install")
	}
	dir, err := config.DataDir(cmp.Or(string(r.journal.DataDir), r.own.get("data-dir"), config.DefaultDataDir()))
	if err != nil {
		return err
	}
	if r.dir = datadir.Dir(dir); r.dir != datadir.Dir(config.DefaultDataDir()) {
		r.own["data-dir"] = []string{dir}
	}
	release, err := r.claimScratch()
	if err != nil {
		return err
	}
	defer release()
	if r.resumed, err = readRecord(r.dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return do(r)
}

// claimScratch uses a fixed name, so that the copy of a cluster which a killed run has left goes with the next run.
func (r *run) claimScratch() (release func(), err error) {
	r.scratch = filepath.Join(cmp.Or(os.Getenv("TMPDIR"), "/var/tmp"), "quorate-takeover-"+token.Digest(string(r.dir))[:16])
	if err := os.Mkdir(r.scratch, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("%w; set TMPDIR to a folder that you may write to", err)
	}
	folder, err := os.OpenFile(r.scratch, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return nil, fmt.Errorf("%w; delete it, or set TMPDIR to another folder", err)
	}
	var stat syscall.Stat_t
	if syscall.Fstat(int(folder.Fd()), &stat) != nil || int(stat.Uid) != os.Geteuid() {
		err = fmt.Errorf("%s is another user's; delete it, or set TMPDIR to another folder", r.scratch)
	} else if syscall.Flock(int(folder.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil {
		err = errors.New("another `quorate takeover` is at work on this data dir; wait until it ends")
	} else {
		err = empty(r.scratch, "")
	}
	if err != nil {
		return nil, errors.Join(err, folder.Close())
	}
	return func() { _, _ = os.RemoveAll(r.scratch), folder.Close() }, nil
}

func (r *run) freshScratch() (string, error) {
	path := filepath.Join(r.scratch, "data")
	return path, errors.Join(os.RemoveAll(path), os.Mkdir(path, 0o700))
}

// Run checks a takeover and, unless it is only to check, carries it out.
func Run(ctx context.Context, o Options) error {
	return with(o, func(r *run) error {
		switch written := isWritten(r.dir); {
		case r.journal.RollingBack:
			return errors.New("a rollback was interrupted; run `quorate takeover k3s --rollback` again")
		case r.journal.Committed, written && (r.NoInstall || r.Check):
			r.say("%s has been written from K3s's data already. Nothing was changed.", r.dir)
			return nil
		case written && r.journal.Format != 0:
			if !isStopped(ctx, r.journal.Unit) {
				return fmt.Errorf("%s has been started again, so its data may be newer than quorate's; stop it if that was a mistake, or else run this with --rollback", r.journal.Unit)
			}
			return r.finish(ctx)
		case written || r.resumed.Finished:
			r.resumed = record{} // so that it blocks, as any data dir that is in use
		}
		p, err := r.makePlan(ctx)
		defer p.close()
		if err != nil {
			return err
		}
		p.print(r.Out)
		switch {
		case len(p.blockers) > 0:
			return fmt.Errorf("the takeover is blocked, and nothing was changed: %s", p.blockers[0])
		case r.Check:
			r.say("Nothing blocks the takeover.")
			return nil
		case !r.NoInstall:
			return p.switchOver(ctx)
		}
		if err := p.writeDataDir(ctx); err != nil {
			return fmt.Errorf("%w; nothing was changed", err)
		}
		r.say("Wrote %[1]s. Start it with `quorate %[2]s --data-dir %[1]s`. Its settings are in %[3]s there.", r.dir, p.role, config.CarriedFile)
		return nil
	})
}

// switchOver goes back to K3s by itself if it fails before quorate has a data dir, as no write can be lost until then.
func (p *plan) switchOver(ctx context.Context) error {
	if err := p.goAhead(ctx); err != nil {
		return err
	}
	p.journal = journal{
		Format: recordFormat, Began: time.Now(), Unit: p.unit.name, Role: p.role, DataDir: p.dir, Files: p.ownFiles(), First: p.first,
		Needs:    append(p.needs, slices.DeleteFunc(slices.Clone(p.origin.Left), func(path string) bool { return !datadir.Exists(path) })...),
		StartK3s: p.journal.StartK3s || !isStopped(ctx, p.unit.name),
	}
	if !p.cfg.Disable.Agent {
		p.journal.Pods = p.settings.pods()
	}
	if err := errors.Join(os.MkdirAll(ownEtc, 0o755), datadir.WriteJSON(journalFile, p.journal)); err != nil {
		return err
	}
	if err := p.replaceK3s(ctx); err != nil {
		p.say("That has failed, so this host goes back to how it was")
		return errors.Join(err, p.undo(context.WithoutCancel(ctx)))
	}
	return p.finish(ctx)
}

func (p *plan) replaceK3s(ctx context.Context) error {
	p.say("Installing the service %s", p.role.service())
	if err := p.install(ctx); err != nil {
		return err
	}
	failpoint.Reach("takeover-installed")
	p.say("Stopping %s and its Pods", p.unit.name)
	if err := systemctl(ctx, "disable", "--now", "--", p.unit.name); err != nil {
		return err
	}
	failpoint.Reach("takeover-stopped")
	if k3s := settingsOf(p.given); !k3s.isOn("disable-agent") {
		if err := clearHost(ctx, k3s, p.home); err != nil {
			return err
		}
	}
	if p.isFirst() {
		p.say("Reading K3s's data")
		if err := p.readData(ctx); err != nil {
			return err
		}
		if p.judgeOtherServers(ctx, true); len(p.blockers) > 0 {
			return errors.New(p.blockers[0])
		}
	}
	return p.writeDataDir(ctx)
}

func (r *run) finish(ctx context.Context) error {
	failpoint.Reach("takeover-written")
	service := r.journal.Role.service()
	r.say("Starting %s", service)
	if err := start(ctx, service, r.dir); err != nil {
		return fmt.Errorf("%s is not ready: %w; `journalctl -u %[1]s` says why. Correct that, or the settings in %[3]s, and run this again, or go back with --rollback", service, err, configFile)
	}
	r.say("This host runs quorate now, with the settings in %s. K3s's data is as it was.", configFile)
	r.say("Once all hosts have moved and all is well, run `quorate takeover k3s --commit` on each. Until then, --rollback goes back.")
	return nil
}
