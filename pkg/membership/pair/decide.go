package pair

import (
	"errors"
	"fmt"
	"time"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/cluster/witness/pairing"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

const (
	// pairingTime is how long two voters may take to pair before that is a problem. An agent hears every 10 s that it is the witness.
	pairingTime = 30 * time.Second
	// quietTime is how long a member may be without the other before that is worth a word. Each start begins so.
	quietTime = 2 * time.Second
)

// Why a member leaves it to the other to go on alone.
var (
	errDisputed = errors.New("the two members' contents differ, and this one may be the corrupt one")
	errStalled  = errors.New("this server's disk has stalled")
)

// An outcome is that of a voter's last attempt to stay paired, or to go on alone.
type outcome struct {
	// Other is the zero value unless the member is one of two voters.
	Other quorum.Member
	Lost  bool
	// Pairing is the one under which it could go on alone. Without one, Err may say why.
	Pairing string
	Err     error
	// Since is when it began to be like this.
	Since time.Time
}

func (o outcome) after(last outcome, now time.Time) outcome {
	if o.Since = now; o.Other.ID == last.Other.ID && o.Lost == last.Lost && o.Pairing == last.Pairing && !last.Since.IsZero() {
		o.Since = last.Since
	}
	return o
}

// standing returns how the member stands now that the other voter is the given one.
func (o outcome) standing(other quorum.ID, wanted pairing.Address, now time.Time) quorum.Witnessed {
	switch {
	case other == 0 || wanted == pairing.Address{}:
		return ""
	case other != o.Other.ID: // it has only just become a voter
		return quorum.Pairing
	case o.Pairing != "":
		return quorum.Paired
	case !errors.Is(o.Err, pairing.ErrUnusable) && !errors.Is(o.Err, errDisputed) && now.Sub(o.Since) < pairingTime:
		return quorum.Pairing
	}
	return ""
}

func (o outcome) pause(wanted pairing.Address, now time.Time) time.Duration {
	switch {
	case o.Err != nil && now.Sub(o.Since) < quietTime:
		return retryInterval
	case wanted.S3 && !o.Lost:
		return s3Interval
	}
	return checkInterval
}

// problems returns what an operator has to know, if anything.
func (o outcome) problems(node string, wanted pairing.Address, now time.Time) []api.ServerProblem {
	p := api.ServerProblem{Node: node, Subject: o.Other.Node()}
	switch {
	case o.Err == nil || o.Other.ID == 0, !o.Lost && errors.Is(o.Err, errDisputed): // the leader reports the latter
		return nil
	case o.Lost && errors.Is(o.Err, pairing.ErrOutvoted):
		p.Reason, p.Message = api.ProblemOutvoted, fmt.Sprintf("etcd takes no write, because %s has gone on alone and may hold later ones", p.Subject)
	case o.Lost && now.Sub(o.Since) >= quietTime:
		p.Reason, p.Message = api.ProblemCannotGoOnAlone, fmt.Sprintf("etcd cannot go on without %s, because %v", p.Subject, o.Err)
	case !o.Lost && wanted != pairing.Address{} && o.standing(o.Other.ID, wanted, now) == "":
		p.Reason, p.Message = api.ProblemWitnessUnusable, fmt.Sprintf("etcd could not go on without %s, because %v", p.Subject, o.Err)
	default:
		return nil
	}
	return []api.ServerProblem{p}
}
