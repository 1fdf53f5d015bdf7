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

// keeper is one server's part in keeping one address.
type keeper struct {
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

// shown is what a keeper tells others.
type shown struct {
	// holder is the Node on record at the time read.
	holder string
	read   time.Time
	well   bool
	fault  error
}

func (k *keeper) run(ctx context.Context) {
	defer k.leave()
	var trouble logging.Once
	for {
		_, changed := k.Cluster.Records.Watch()
		began := time.Now()
		again, err := k.step(ctx)
		if !k.renewed.IsZero() && time.Since(k.renewed) >= linkaddr.Lifetime && k.view.serving {
			// Until the next renewal another host may take the address, and neighbours may give up on it.
			k.probed, k.renewed, k.announcing = false, time.Time{}, time.Time{}
			err = errors.Join(err, k.address.Remove())
		}
		if err != nil && ctx.Err() == nil && !errors.Is(err, cluster.ErrConflict) && k.view.serving {
			trouble.Warnf("Cannot keep the API address %s: %v", k.ip, err)
		}
		pause := interval - time.Since(began)
		if left := takeoverWait - time.Since(k.since); k.view.Challenged && left > 0 {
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
func (k *keeper) step(ctx context.Context) (again bool, err error) {
	// Both at once: if the holder has failed as etcd's leader, the read takes as long as the question.
	var asking sync.WaitGroup
	if holder, revision := k.view.holder, k.revision; k.view.next() == watch && k.unwell != revision {
		asking.Go(func() {
			if !k.isWell(ctx, holder) {
				k.unwell = revision
			}
		})
	}
	asked := time.Now()
	err = k.look(ctx)
	if asking.Wait(); err != nil {
		return false, err
	}
	unwell := k.unwell == k.revision
	k.unwell = 0
	switch k.view.next() {
	case watch:
		if !unwell {
			return false, nil
		}
		return true, k.swap(ctx, claim{k.view.holder, true})
	case take:
		if !k.probe() {
			return false, nil
		}
		return true, k.swap(ctx, claim{holder: k.view.self})
	case defend:
		return true, k.swap(ctx, claim{holder: k.view.self})
	case renew:
		if !k.probed {
			return k.probe(), nil
		}
		return false, k.renew(asked.Add(readLimit))
	case release:
		return false, k.release(ctx)
	}
	return false, nil
}

// look brings the view up to date.
func (k *keeper) look(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, readLimit)
	defer cancel()
	stored, err := k.record.Get(ctx, k.Cluster.Etcd)
	if err != nil {
		return err
	}
	now := time.Now()
	if stored.Revision != k.revision {
		k.revision, k.since = stored.Revision, now
	}
	if k.Candidate && now.After(k.barredUntil) && k.linkIsUp() && k.Ready() == nil {
		k.lastReady = now
	}
	v := &k.view
	v.claim, v.challengedFor, v.unreadyFor = stored.Value, now.Sub(k.since), now.Sub(k.lastReady)
	if v.holder != v.self {
		err = k.drop()
	}
	if v.holder != (holder{}) && v.holder != v.self && !v.Challenged {
		k.addressFault = nil
	}
	k.shown.Set(shown{holder: v.Node, read: now, well: v.well(), fault: k.lastingFault(now)})
	return err
}

func (k *keeper) linkIsUp() bool {
	if k.linkFault = nil; k.address.Up() {
		return true
	}
	k.announcing = time.Time{}
	address, err := linkaddr.Find(k.ip, k.Interface)
	if err == nil {
		if k.address = address; !address.Up() {
			err = fmt.Errorf("its interface %s is down", address.Interface())
		}
	}
	k.linkFault = err
	return err == nil
}

// lastingFault leaves out what passes within seconds, such as a killed holder that still answers.
func (k *keeper) lastingFault(now time.Time) error {
	fault := errors.Join(k.linkFault, k.addressFault)
	if fault == nil || k.faultSince.IsZero() {
		k.faultSince = now
	}
	if now.Sub(k.faultSince) < stallGrace {
		return nil
	}
	return fault
}

// probe reports whether nothing else on the link answers for the address.
func (k *keeper) probe() bool {
	k.addressFault = checkSilent(k.address, k.ip, probeTime)
	k.probed = k.addressFault == nil
	return k.probed
}

func (k *keeper) swap(ctx context.Context, next claim) error {
	ctx, cancel := context.WithTimeout(ctx, linkaddr.Lifetime)
	defer cancel()
	return k.record.Swap(ctx, k.Cluster.Etcd, k.revision, next)
}

// renew keeps the address for another second, if that can be done by a deadline.
func (k *keeper) renew(deadline time.Time) error {
	if time.Now().After(deadline) {
		return nil
	}
	if err := k.address.Renew(); err != nil {
		k.barredUntil = time.Now().Add(barTime)
		k.addressFault = fmt.Errorf("it cannot be added to %s: %w", k.address.Interface(), err)
		return k.drop()
	}
	if time.Now().After(deadline) { // the process was frozen in between
		return k.address.Remove()
	}
	if k.renewed = time.Now(); !k.view.serving {
		logrus.Infof("This server now holds the API address %s, on %s", k.ip, k.address.Interface())
		k.view.serving, k.announcing = true, time.Time{}
	}
	return k.announce()
}

// announce does so at every renewal for a second, and then now and again.
func (k *keeper) announce() error {
	const burst, repeat = time.Second, 5 * time.Second
	if k.announcing.IsZero() {
		k.announcing = k.renewed
	}
	if k.renewed.Sub(k.announcing) > burst && k.renewed.Sub(k.announced) < repeat {
		return nil
	}
	k.announced = k.renewed
	return k.address.Announce()
}

func (k *keeper) drop() error {
	if k.probed = false; !k.view.serving {
		return nil
	}
	if err := k.address.Remove(); err != nil {
		return err
	}
	k.view.serving = false
	logrus.Infof("This server no longer holds the API address %s", k.ip)
	return nil
}

// release lets another server take the address without waiting for it to expire.
func (k *keeper) release(ctx context.Context) error {
	if err := k.drop(); err != nil {
		return err
	}
	return k.record.DeleteAt(ctx, k.Cluster.Etcd, k.revision)
}

// leave releases the address at a stop. If that fails, another server takes it over as after a crash.
func (k *keeper) leave() {
	k.shown.Set(shown{})
	ctx, cancel := context.WithTimeout(context.Background(), linkaddr.Lifetime)
	defer cancel()
	if k.drop() != nil || k.view.holder != k.view.self {
		return
	}
	if stored, err := k.record.Get(ctx, k.Cluster.Etcd); err == nil && stored.Value.holder == k.view.self {
		_ = k.record.DeleteAt(ctx, k.Cluster.Etcd, stored.Revision)
	}
}
