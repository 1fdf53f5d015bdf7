// Package pairing ensures that at most one of two voters goes on without the other.
//
// The two agree on a pairing and open it at the witness. The first to write its ID into that record has won,
// and a pairing is won only once. These rules keep that safe:
//
//  1. A server goes on alone only after it has seen that it has won. A lost reply means unknown.
//  2. It holds a pairing only once it has applied an entry that both voters had to store. Its log is then whole.
//  3. It holds a pairing only in memory. After a start its disk may be a clone, or rolled back.
//  4. Both give a pairing up before either holds the next, and a late message can bring none back.
//  5. A server that has won agrees to no other pairing until the other voter is removed.
//  6. A witness that has restarted may have been rolled back, so it closes an open pairing.
//  7. A reset closes the pairing first.
//
// The package does no I/O of its own and reads no clock. It acts through a [World].
package pairing

import (
	"context"
	"errors"
	"fmt"

	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/etcd/standin"
)

// Format is the version of a Record and of a Saved.
const Format = 1

// An Address says which witness to ask. The zero value is none.
type Address struct {
	// S3 is set for the object in the backup bucket. The other fields are for a named witness.
	S3   bool   `json:"s3,omitempty"`
	Name string `json:"name,omitempty"`
	URL  string `json:"url,omitempty"`
	// Certificate is the one that it serves, in PEM.
	Certificate string `json:"certificate,omitempty"`
}

func (a Address) String() string {
	if a.S3 {
		return "the witness in S3"
	}
	return "witness " + a.Name
}

// A Pairing is two voters' agreement on who breaks their tie. The zero value is none.
type Pairing struct {
	// ID is never used twice.
	ID string `json:"id"`
	standin.Pair
	Witness Address `json:"witness"`
}

// Saved is what a server keeps on disk of the last pairing that either voter may hold. The zero value is none.
type Saved struct {
	Format int `json:"format"`
	// Member is the server's own.
	Member  quorum.ID `json:"member"`
	Pairing Pairing   `json:"pairing"`
	// Claimed is set before the server asks to win.
	Claimed bool `json:"claimed,omitempty"`
}

// A Record is all that a witness keeps. The zero value is none.
type Record struct {
	Format  int    `json:"format"`
	Pairing string `json:"pairing"`
	// Winner is the member that may go on alone.
	Winner quorum.ID `json:"winner,omitempty"`
	// Closed is set if nobody has won, and nobody will.
	Closed bool `json:"closed,omitempty"`
}

// A Witness keeps one Record.
type Witness interface {
	// Read returns the record, and a tag that no other state of the witness has had.
	Read(ctx context.Context) (_ Record, tag string, _ error)
	// Swap replaces the record if the tag is still the present one. After an error it may yet do so.
	Swap(ctx context.Context, tag string, next Record) error
}

// The ways in which a record denies a member its pairing.
var (
	ErrOutvoted  = errors.New("the other server has gone on alone")
	ErrForgotten = errors.New("the witness has no record of these two servers, as after it was wiped or replaced")
	ErrClosed    = errors.New("the witness has restarted since both servers last reached it")
)

// deny returns nil if the pairing is open, or if self has won it.
func (r Record) deny(p Pairing, self quorum.ID) error {
	switch {
	case r.Format > Format:
		return fmt.Errorf("the witness's record has format %d, and this quorate reads format %d; upgrade this server", r.Format, Format)
	case r.Pairing != p.ID:
		return ErrForgotten
	case r.Closed:
		return ErrClosed
	case r.Winner != 0 && r.Winner != self:
		return ErrOutvoted
	}
	return nil
}

// Close sees to it that the other voter never goes on alone. It fails if that one has, or may have.
func Close(ctx context.Context, w Witness, s Saved) error {
	record, tag, err := w.Read(ctx)
	if err != nil {
		return err
	}
	switch err := record.deny(s.Pairing, s.Member); {
	case errors.Is(err, ErrClosed):
		return nil
	case err != nil || record.Winner == s.Member:
		return err
	}
	record.Closed = true
	return w.Swap(ctx, tag, record)
}
