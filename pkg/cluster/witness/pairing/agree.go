package pairing

import (
	"context"
	"errors"
	"fmt"

	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/etcd/standin"
)

// ErrPairing means that the witness answers, and that the voters are about to agree.
var ErrPairing = errors.New("the two servers have yet to agree on their witness")

// ErrUnusable means that the witness does not answer, or is unfit.
var ErrUnusable = errors.New("cannot be used")

var (
	errOvertaken  = fmt.Errorf("%w: an earlier attempt was overtaken", ErrPairing)
	errGoingAlone = errors.New("one of the two servers is going on alone")
)

// An Offer is how a voter stands.
type Offer struct {
	Member quorum.ID    `json:"member"`
	Nonce  string       `json:"nonce"`
	Pair   standin.Pair `json:"pair"`
	// Holds is the ID of the pairing that it could claim, and Saved that of the one on its disk.
	Holds string `json:"holds,omitempty"`
	Saved string `json:"saved,omitempty"`
}

// A Proposal has a voter give up its pairing, and hold another if there is one.
type Proposal struct {
	// Nonce is from the voter's last Offer.
	Nonce   string  `json:"nonce"`
	Pairing Pairing `json:"pairing,omitzero"`
	// Revision was committed after both voters had applied the pairing's Pair.
	Revision int64 `json:"revision,omitempty"`
}

// Offer answers the other voter.
func (v *Voter) Offer() Offer {
	s := v.now()
	return Offer{Member: v.self, Nonce: s.nonce, Pair: v.world.Pair(), Holds: s.standing().ID, Saved: s.saved.Pairing.ID}
}

// Propose answers the other voter.
func (v *Voter) Propose(ctx context.Context, p Proposal) (Offer, error) {
	hold := p.Pairing.ID != ""
	if hold {
		// The two may have been given different buckets.
		if err := v.confirm(ctx, p.Pairing); err != nil {
			return Offer{}, err
		}
		if err := v.catchUp(ctx, p.Pairing.Pair, p.Revision); err != nil {
			return Offer{}, err
		}
	}
	s, err := v.replace(p.Nonce, p.Pairing, hold)
	return Offer{Nonce: s.nonce}, err
}

// Keep brings the two voters to a pairing at the wanted witness, or to none. The member must have reached a quorum in this run.
// It returns the ID of the pairing under which this voter could go on alone now, or why there is none.
func (v *Voter) Keep(ctx context.Context, wanted Address) (string, error) {
	s, pair := v.now(), v.world.Pair()
	switch standing := s.standing(); {
	case !pair.Has(v.self):
		_, err := v.replace(s.nonce, Pairing{}, false)
		return "", err
	case pair.Voters[0] == v.self: // only one of the two proposes, so that their proposals cannot cross
		return v.lead(ctx, s, pair, wanted)
	case wanted == Address{}:
		return "", nil
	case standing.Pair == pair && standing.Witness == wanted:
		if err := v.confirm(ctx, standing); err != nil {
			return "", err
		}
		return standing.ID, nil
	}
	if _, _, err := v.read(ctx, wanted); err != nil {
		return "", err
	}
	return "", ErrPairing
}

func (v *Voter) lead(ctx context.Context, s state, pair standin.Pair, wanted Address) (string, error) {
	if wanted == (Address{}) && s.saved == (Saved{}) {
		return "", nil
	}
	other, standing := pair.Other(v.self), s.standing()
	offer, err := v.world.Offer(ctx, other)
	if err != nil {
		return "", err
	} else if offer.Member != other || offer.Pair != pair {
		return "", ErrPairing
	}
	if standing.Pair == pair && standing.Witness == wanted {
		// While the witness is out of reach no other pairing can be opened, so this one stays.
		if err := v.confirm(ctx, standing); err == nil && offer.Holds == standing.ID {
			return standing.ID, nil
		} else if err != nil && !errors.Is(err, ErrPairing) {
			return "", err
		}
	}
	if s.saved != (Saved{}) || offer.Saved != "" {
		// An earlier run of either may have won, and written alone. Only the pairing shows that to a reset.
		if _, err := v.commit(ctx, pair); err != nil {
			return "", err
		}
		if s, offer, err = v.release(ctx, s, other, offer); err != nil {
			return "", err
		}
	}
	if wanted == (Address{}) {
		return "", nil
	}
	return v.open(ctx, s, offer, Pairing{ID: v.world.NewID(), Pair: pair, Witness: wanted})
}

// release has both voters give up their pairing. It stays on disk for as long as the other may hold it.
func (v *Voter) release(ctx context.Context, s state, other quorum.ID, offer Offer) (_ state, _ Offer, err error) {
	if s, err = v.replace(s.nonce, s.saved.Pairing, false); err != nil {
		return s, offer, err
	}
	if offer, err = v.world.Propose(ctx, other, Proposal{Nonce: offer.Nonce}); err != nil {
		return s, offer, err
	}
	s, err = v.replace(s.nonce, Pairing{}, false)
	return s, offer, err
}

// open makes a new pairing, for two voters that have none.
func (v *Voter) open(ctx context.Context, s state, offer Offer, p Pairing) (string, error) {
	_, tag, err := v.read(ctx, p.Witness)
	if err != nil {
		return "", err
	}
	revision, err := v.commit(ctx, p.Pair)
	if err != nil {
		return "", err
	}
	if err := v.world.Witness(p.Witness).Swap(ctx, tag, Record{Format: Format, Pairing: p.ID}); err != nil {
		return "", fmt.Errorf("%s has not taken the record: %w", p.Witness, err)
	}
	// Both have it on disk before either holds it.
	if s, err = v.replace(s.nonce, p, false); err != nil {
		return "", err
	}
	if _, err := v.world.Propose(ctx, p.Other(v.self), Proposal{Nonce: offer.Nonce, Pairing: p, Revision: revision}); err != nil {
		return "", fmt.Errorf("the other server has not accepted %s: %w", p.Witness, err)
	}
	if _, err := v.replace(s.nonce, p, true); err != nil {
		return "", err
	}
	return p.ID, nil
}

// commit writes an entry that both voters have to store, and applies it.
func (v *Voter) commit(ctx context.Context, pair standin.Pair) (int64, error) {
	revision, err := v.world.Commit(ctx)
	if err != nil {
		return 0, err
	}
	return revision, v.catchUp(ctx, pair, revision)
}

// catchUp returns once the member has applied a revision, and still has the same voters.
func (v *Voter) catchUp(ctx context.Context, pair standin.Pair, revision int64) error {
	if err := v.world.Await(ctx, revision); err != nil {
		return err
	}
	if v.world.Pair() != pair {
		return ErrPairing
	}
	return nil
}

// confirm returns nil if a pairing is open. If the witness says otherwise, the error wraps ErrPairing.
func (v *Voter) confirm(ctx context.Context, p Pairing) error {
	record, _, err := v.read(ctx, p.Witness)
	if err != nil {
		return err
	}
	if denial := record.deny(p, 0); denial != nil {
		return fmt.Errorf("%w: %w", ErrPairing, denial)
	}
	return nil
}

func (v *Voter) read(ctx context.Context, a Address) (Record, string, error) {
	record, tag, err := v.world.Witness(a).Read(ctx)
	if err != nil {
		err = fmt.Errorf("%s %w: %w", a, ErrUnusable, err)
	}
	return record, tag, err
}

// Confirm returns nil if the voter holds a pairing for the present voters, and the witness still shows that as open.
func (v *Voter) Confirm(ctx context.Context) error {
	standing := v.now().standing()
	if standing.ID == "" || standing.Pair != v.world.Pair() {
		return ErrPairing
	}
	return v.confirm(ctx, standing)
}
