package vip

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/base/linkaddr"
	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster"
)

// barTime is how long a server that could not add the address leaves it to the others.
const barTime = 10 * time.Second

// apiAddress is one server's part in keeping one address.
type apiAddress struct {
	*Values
	ip     netip.Addr
	record cluster.Record[claim]
	shown  watched.Value[shown]

	// The rest belongs to run.
	address linkaddr.Address
	view    view
	// revision is the record's, and since when this server has seen it.
	revision int64
	since    time.Time
	// unwell is the revision under which the holder has failed to say that it is well.
	unwell int64
	// probed is set once the link has been found silent for the present claim.
	probed                  bool
	lastReady, renewed      time.Time
	announcing, announced   time.Time
	linkFault, addressFault error
	barredUntil, faultSince time.Time
}

// shown is what an apiAddress tells others.
type shown struct {
	// holder is the Node on record at the time read.
	holder string
	read   time.Time
	well   bool
	fault  error
}

func (a *apiAddress) run(ctx context.Context) {
	defer a.leave()
	var trouble logging.Once
	for {
		_, changed := a.Records.Watch()
		began := time.Now()
		again, err := a.step(ctx)
		if !a.renewed.IsZero() && time.Since(a.renewed) >= linkaddr.Lifetime && a.view.serving {
			// Until the next renewal another host may take the address, and neighbours may give up on it.
			a.probed, a.renewed, a.announcing = false, time.Time{}, time.Time{}
			err = errors.Join(err, a.address.Remove())
		}
		if err != nil && ctx.Err() == nil && !errors.Is(err, cluster.ErrConflict) && a.view.serving {
			trouble.Warnf("Cannot keep the API address %s: %v", a.ip, err)
		}
		pause := interval - time.Since(began)
		if left := takeoverWait - time.Since(a.since); a.view.Challenged && left > 0 {
			pause = min(pause, left)
		}
		if again && err == nil {
			pause = 0
		}
		if !watched.Pause(ctx, pause, changed) {
			return
		}
	}
}

// step looks and acts once. It reports whether the next look is due at once.
func (a *apiAddress) step(ctx context.Context) (again bool, err error) {
	// Both at once: if the holder has failed as etcd's leader, the read takes as long as the question.
	var asking sync.WaitGroup
	if holder, revision := a.view.holder, a.revision; a.view.next() == watch && a.unwell != revision {
		asking.Go(func() {
			if !a.isWell(ctx, holder) {
				a.unwell = revision
			}
		})
	}
	asked := time.Now()
	err = a.look(ctx)
	if asking.Wait(); err != nil {
		return false, err
	}
	unwell := a.unwell == a.revision
	a.unwell = 0
	switch a.view.next() {
	case watch:
		if !unwell {
			return false, nil
		}
		return true, a.swap(ctx, claim{a.view.holder, true})
	case take:
		if !a.probe() {
			return false, nil
		}
		return true, a.swap(ctx, claim{holder: a.view.self})
	case defend:
		return true, a.swap(ctx, claim{holder: a.view.self})
	case renew:
		if !a.probed {
			return a.probe(), nil
		}
		return false, a.renew(asked.Add(readLimit))
	case release:
		return false, a.release(ctx)
	}
	return false, nil
}

// look brings the view up to date.
func (a *apiAddress) look(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, readLimit)
	defer cancel()
	stored, err := a.record.Get(ctx, a.Etcd)
	if err != nil {
		return err
	}
	now := time.Now()
	if stored.Revision != a.revision {
		a.revision, a.since = stored.Revision, now
	}
	if a.Candidate && now.After(a.barredUntil) && a.linkIsUp() && a.Ready() == nil {
		a.lastReady = now
	}
	v := &a.view
	v.claim, v.challengedFor, v.unreadyFor = stored.Value, now.Sub(a.since), now.Sub(a.lastReady)
	if v.holder != v.self {
		err = a.drop()
	}
	if v.holder != (holder{}) && v.holder != v.self && !v.Challenged {
		a.addressFault = nil
	}
	a.shown.Set(shown{holder: v.Node, read: now, well: v.well(), fault: a.lastingFault(now)})
	return err
}

func (a *apiAddress) linkIsUp() bool {
	if a.linkFault = nil; a.address.Up() {
		return true
	}
	a.announcing = time.Time{}
	address, err := linkaddr.Find(a.ip, a.Interface)
	if err == nil {
		if a.address = address; !address.Up() {
			err = fmt.Errorf("its interface %s is down", address.Interface())
		}
	}
	a.linkFault = err
	return err == nil
}

// lastingFault leaves out what passes within seconds, such as a killed holder that still answers.
func (a *apiAddress) lastingFault(now time.Time) error {
	fault := errors.Join(a.linkFault, a.addressFault)
	if fault == nil || a.faultSince.IsZero() {
		a.faultSince = now
	}
	if now.Sub(a.faultSince) < stallGrace {
		return nil
	}
	return fault
}

// probe reports whether nothing else on the link answers for the address.
func (a *apiAddress) probe() bool {
	a.addressFault = checkSilent(a.address, a.ip, probeTime)
	a.probed = a.addressFault == nil
	return a.probed
}

func (a *apiAddress) swap(ctx context.Context, next claim) error {
	ctx, cancel := context.WithTimeout(ctx, linkaddr.Lifetime)
	defer cancel()
	return a.record.Swap(ctx, a.Etcd, a.revision, next)
}

// renew keeps the address for another second, if that can be done by a deadline.
func (a *apiAddress) renew(deadline time.Time) error {
	if time.Now().After(deadline) {
		return nil
	}
	if err := a.address.Renew(); err != nil {
		a.barredUntil = time.Now().Add(barTime)
		a.addressFault = fmt.Errorf("it cannot be added to %s: %w", a.address.Interface(), err)
		return a.drop()
	}
	if time.Now().After(deadline) { // the process was frozen in between
		return a.address.Remove()
	}
	if a.renewed = time.Now(); !a.view.serving {
		logrus.Infof("This server now holds the API address %s, on %s", a.ip, a.address.Interface())
		a.view.serving, a.announcing = true, time.Time{}
	}
	return a.announce()
}

// announce does so at every renewal for a second, and then now and again.
func (a *apiAddress) announce() error {
	const burst, repeat = time.Second, 5 * time.Second
	if a.announcing.IsZero() {
		a.announcing = a.renewed
	}
	if a.renewed.Sub(a.announcing) > burst && a.renewed.Sub(a.announced) < repeat {
		return nil
	}
	a.announced = a.renewed
	return a.address.Announce()
}

func (a *apiAddress) drop() error {
	if a.probed = false; !a.view.serving {
		return nil
	}
	if err := a.address.Remove(); err != nil {
		return err
	}
	a.view.serving = false
	logrus.Infof("This server no longer holds the API address %s", a.ip)
	return nil
}

// release lets another server take the address without waiting for it to expire.
func (a *apiAddress) release(ctx context.Context) error {
	if err := a.drop(); err != nil {
		return err
	}
	return a.record.DeleteAt(ctx, a.Etcd, a.revision)
}

// leave releases the address at a stop. If that fails, another server takes it over as after a crash.
func (a *apiAddress) leave() {
	a.shown.Set(shown{})
	ctx, cancel := context.WithTimeout(context.Background(), linkaddr.Lifetime)
	defer cancel()
	if a.drop() != nil || a.view.holder != a.view.self {
		return
	}
	if stored, err := a.record.Get(ctx, a.Etcd); err == nil && stored.Value.holder == a.view.self {
		_ = a.record.DeleteAt(ctx, a.Etcd, stored.Revision)
	}
}
