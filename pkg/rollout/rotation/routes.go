package rotation

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/pki/keyring"
)

type none = serverapi.None

func route[In, Out any](name string) serverapi.Route[In, Out] {
	return serverapi.Route[In, Out]{Path: "/v1/rotation/" + name, Access: model.Servers}
}

// The routes for commands. None answers with anything secret, as a certificate from the old CA opens them.
var (
	// GetStatus says where rotations stand.
	GetStatus = route[none, Status]("status")
	// BeginCAs begins a rotation of the CAs, or leaves more hosts out of the one under way.
	BeginCAs = route[Request, Plan]("begin")
	// ListLockouts says who still needs the old CAs.
	ListLockouts = route[none, Lockouts]("lockouts")
	// Finish drops the old CAs, and Abort the new. Given true, they only check that they could.
	Finish = route[bool, none]("finish")
	Abort  = route[bool, none]("abort")
	// GetEncryption says how Secrets are encrypted.
	GetEncryption = route[none, EncryptionStatus]("encryption")
	// BeginKey begins a rotation of the key for Secrets. Given true, it only checks that it could.
	BeginKey = route[bool, Plan]("begin-key")
)

// The routes between servers.
var (
	report = route[none, Report]("report")
	// recipient returns a new public key of the server's.
	recipient = route[none, string]("recipient")
	// restartFor restarts the server, if that takes it to the keys with this digest.
	restartFor = route[string, none]("restart")
)

// Status is where rotations stand.
type Status struct {
	CAPhase  pki.CAPhase  `json:"caPhase,omitempty"`
	KeyPhase pki.KeyPhase `json:"keyPhase,omitempty"`
	// Progress is the leader's, if it has answered.
	Progress *health.Progress `json:"progress,omitempty"`
}

// Step returns the leader's present step, or "" while the leader still speaks of another phase.
// A join or an upgrade that goes first counts as a step. Only a server of the last release repeats the phase in it.
func (s Status) Step() string {
	switch p := s.Progress; {
	case p == nil, p.Reason == health.CARotationUnfinished:
	case p.Rotation == nil:
		return p.Message
	case p.Rotation.CAPhase == s.CAPhase && p.Rotation.KeyPhase == s.KeyPhase:
		return p.Rotation.Message
	}
	return ""
}

// Serve adds the routes to a mux.
func (r *Rotation) Serve(mux *serverapi.Mux) {
	GetStatus.Serve(mux, r.status)
	BeginCAs.Serve(mux, r.beginCAs)
	ListLockouts.Serve(mux, r.lockouts)
	Finish.Serve(mux, r.taking(keyring.Finish))
	Abort.Serve(mux, r.taking(keyring.Abort))
	GetEncryption.Serve(mux, r.encryption)
	BeginKey.Serve(mux, r.beginKey)

	report.Serve(mux, func(context.Context, none) (Report, error) {
		own := Report{Encryption: r.Encryption.State().Writes}
		own.Running, own.Stored = r.Keys.Digests()
		if err := r.Ready(); err != nil {
			own.Unready = err.Error()
		}
		return own, nil
	})
	recipient.Serve(mux, func(context.Context, none) (string, error) {
		public, err := keyring.NewRecipient(r.Dir)
		if err == nil {
			logrus.Infof("This server's public key for a CA rotation is %s", public)
		}
		return public, err
	})
	once := sync.OnceFunc(func() { // the order is repeated until the server is gone
		logrus.Info("Restarting for a rotation of the cluster's keys")
		r.Restart()
	})
	restartFor.Serve(mux, func(_ context.Context, want string) (none, error) {
		if running, stored := r.Keys.Digests(); running != want && stored == want {
			once()
		}
		return none{}, nil
	})
}

func (r *Rotation) status(ctx context.Context, _ none) (Status, error) {
	secrets, err := r.Keys.Fresh(ctx)
	if err != nil {
		return Status{}, err
	}
	s := Status{CAPhase: secrets.Ring.CAPhase, KeyPhase: secrets.Ring.KeyPhase}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for _, d := range serverapi.Describe.CallAll(ctx, r.Cluster.API, r.Cluster.Known().URLs(""), none{}) {
		if s.Progress = d.Progress; s.Progress != nil {
			break
		}
	}
	return s, nil
}

// taking returns the handler of a route that takes one step.
func (r *Rotation) taking(step func(pki.Authorities, time.Time) (pki.Authorities, error)) func(context.Context, bool) (none, error) {
	return func(ctx context.Context, dryRun bool) (none, error) {
		return none{}, r.change(ctx, func(s model.Secrets) (model.Secrets, error) {
			next, err := step(s.Authorities, time.Now())
			if err != nil {
				return s, refuse("%v", err)
			}
			if !dryRun {
				s.Authorities = next
			}
			return s, nil
		})
	}
}

// change is Keys.Change for an operator, whose request still holds after another server has written first.
func (r *Rotation) change(ctx context.Context, change func(model.Secrets) (model.Secrets, error)) error {
	for {
		if err := r.Keys.Change(ctx, change); !errors.Is(err, cluster.ErrConflict) {
			return err
		}
	}
}

func refuse(format string, args ...any) error {
	return serverapi.Errorf(http.StatusConflict, format, args...)
}
