// Package aside decides which of a server's former members' data is kept. It does no I/O and reads no clock.
package aside

import (
	"slices"
	"time"
)

// A Kind says how much a former member's data is worth. Data only ever pushes out data of the same kind.
type Kind int

// The kinds.
const (
	// Unserved data is that of a member that never voted, so it holds no write of its own.
	Unserved Kind = iota
	// Served data is that of a voter whose cluster went on without it.
	Served
	// Superseded data may hold the only copy of the writes that a reset or restore dropped.
	Superseded
)

// kept says how many folders of each kind stay.
var kept = [...]int{Unserved: 1, Served: 3, Superseded: 3}

// supersededAge is how long superseded data stays, however many folders of it there are.
const supersededAge = 7 * 24 * time.Hour

// A Folder is data that was moved aside, at a time in Unix seconds.
type Folder struct {
	Stamp int64
	Kind  Kind
}

// KindOf returns the kind of data with these marks.
func KindOf(unserved, superseded bool) Kind {
	switch {
	case unserved:
		return Unserved
	case superseded:
		return Superseded
	}
	return Served
}

// NextStamp returns a stamp after all the others whatever the clock says, so that the newest folder never expires.
func NextStamp(older []Folder, now time.Time) int64 {
	if len(older) == 0 {
		return now.Unix()
	}
	return max(now.Unix(), older[len(older)-1].Stamp+1)
}

// Expired returns the folders that can go. all is in the order of their stamps.
func Expired(all []Folder, now time.Time) (gone []Folder) {
	var newer [len(kept)]int
	for _, f := range slices.Backward(all) {
		recent := f.Kind == Superseded && now.Sub(time.Unix(f.Stamp, 0)) < supersededAge
		if newer[f.Kind] >= kept[f.Kind] && !recent {
			gone = append(gone, f)
		}
		newer[f.Kind]++
	}
	return gone
}
