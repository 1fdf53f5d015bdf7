package pairing

import (
	"context"
	"errors"
	"fmt"
)

// Why a voter has no pairing to claim.
var (
	ErrUnpaired  = errors.New("the two servers had not agreed on a witness")
	ErrRestarted = errors.New("this server has started since it last reached the other, so it cannot tell whether its disk is the latest")
)

// GoAlone wins the pairing and removes the other voter, or says why not. It may be called again after any error.
func (v *Voter) GoAlone(ctx context.Context) error {
	s := v.now()
	if !s.won {
		if err := v.win(ctx, s); err != nil {
			return err
		}
	}
	if err := v.world.StandIn(ctx, s.saved.Pairing.Pair); err != nil {
		return err
	}
	_, err := v.change(s.nonce, func(s *state) error {
		*s = state{nonce: v.world.NewID()}
		return nil
	})
	return err
}

func (v *Voter) win(ctx context.Context, s state) error {
	p := s.saved.Pairing
	if !p.Has(v.self) {
		return ErrUnpaired
	}
	record, tag, err := v.read(ctx, p.Witness)
	if err != nil {
		return err
	}
	// An earlier run that has claimed was the latest then, and a win is for good. So this run may finish its work.
	mayUse := s.held || (s.saved.Claimed && record.Winner == v.self)
	if err := record.deny(p, v.self); err != nil {
		return err
	} else if !mayUse {
		return ErrRestarted
	}
	// A winner that cannot go on would keep the other from doing so.
	log, err := v.world.Log()
	if err != nil {
		return err
	}
	if err := log.MayBegin(v.self, p.Pair); err != nil {
		return err
	}
	if record.Winner != v.self {
		if _, err := v.change(s.nonce, func(s *state) error { s.saved.Claimed = true; return nil }); err != nil {
			return err
		}
		record.Winner = v.self
		if err := v.world.Witness(p.Witness).Swap(ctx, tag, record); err != nil {
			return fmt.Errorf("%s has not confirmed this server's claim: %w", p.Witness, err)
		}
	}
	_, err = v.change(s.nonce, func(s *state) error { s.won = true; return nil })
	return err
}
