package pairing

import (
	"context"
	"sync"

	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/etcd/standin"
)

// World is all that a Voter acts on.
type World interface {
	// Pair returns the voters as the member has applied them, and Log the same for its whole log.
	Pair() standin.Pair
	Log() (standin.Log, error)
	// Commit writes to etcd, and returns the revision. Await returns once the member has applied one.
	Commit(ctx context.Context) (int64, error)
	Await(ctx context.Context, revision int64) error
	// StandIn returns once the other voter is removed.
	StandIn(ctx context.Context, p standin.Pair) error

	// Offer and Propose call the methods of those names on the other voter.
	Offer(ctx context.Context, other quorum.ID) (Offer, error)
	Propose(ctx context.Context, other quorum.ID, p Proposal) (Offer, error)
	Witness(Address) Witness

	// Save is durable. NewID returns a text that no server has ever had.
	Save(Saved) error
	NewID() string
}

// A Voter is one run of a member. Its server calls Keep while the other voter answers, and GoAlone while it does not,
// one call at a time. Offer and Propose may be called meanwhile.
type Voter struct {
	self  quorum.ID
	world World

	mu sync.Mutex
	state
}

type state struct {
	saved Saved
	// held is set while the saved pairing may be claimed, and won from a win until the other voter is removed.
	held, won bool
	// nonce changes whenever a pairing is taken or given up. What was begun before then comes to nothing.
	nonce string
}

// NewVoter returns one that holds no pairing. saved is what the member's last run has left.
func NewVoter(self quorum.ID, world World, saved Saved) *Voter {
	return &Voter{self: self, world: world, state: state{saved: saved, nonce: world.NewID()}}
}

func (v *Voter) now() state {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.state
}

// change edits the state if nothing has been taken or given up since nonce, and saves it first. It returns the new state.
func (v *Voter) change(nonce string, edit func(*state) error) (state, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	next := v.state
	if nonce != v.nonce {
		return next, errOvertaken
	}
	if err := edit(&next); err != nil {
		return v.state, err
	}
	if next.saved != v.saved {
		if err := v.world.Save(next.saved); err != nil {
			return v.state, err
		}
	}
	v.state = next
	return next, nil
}

// replace gives up what the voter holds, saves p, and holds that if it is told to.
func (v *Voter) replace(nonce string, p Pairing, hold bool) (state, error) {
	return v.change(nonce, func(s *state) error {
		if s.won {
			return errGoingAlone
		}
		*s = state{held: hold, nonce: v.world.NewID()}
		if p.ID != "" {
			s.saved = Saved{Format: Format, Member: v.self, Pairing: p}
		}
		return nil
	})
}

// Saved returns the last pairing that either voter may hold.
func (v *Voter) Saved() Saved { return v.now().saved }

// Won reports whether GoAlone has work left, whatever the other voter does.
func (v *Voter) Won() bool { return v.now().won }

// standing returns the pairing that the voter could claim from the start. A claim that is on its way spoils it for both.
func (s state) standing() Pairing {
	if !s.held || s.saved.Claimed {
		return Pairing{}
	}
	return s.saved.Pairing
}
