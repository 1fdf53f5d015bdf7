// Package backup keeps a cluster's history in a store, and brings any point of it back.
//
// A store holds full snapshots, as K3s writes them, and for each timeline a
// folder of deltas and of markers that place the snapshots in it. The names
// alone say what can be restored, so planning is a pure function of a listing.
// Files never change, and nothing is deleted before what replaces it is there.
// docs/formats.md describes the files.
package backup

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"quorate.dev/quorate/pkg/backup/store"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// timelinesDir holds one folder for each timeline.
const timelinesDir = "timelines"

// A Timeline is a cluster's history from its founding, or from one reset or restore, to the next.
type Timeline struct {
	// Fingerprint is the same for all timelines of one cluster.
	Fingerprint string
	Epoch       uint64
	Cluster     quorum.ID
}

func (t Timeline) String() string { return fmt.Sprintf("%s-%d-%s", t.Fingerprint, t.Epoch, t.Cluster) }

func (t Timeline) dir() string { return path.Join(timelinesDir, t.String()) }

// A Point is a revision, and a time at which the cluster had reached it.
type Point struct {
	Revision int64     `json:"revision"`
	Time     time.Time `json:"time"`
}

func (p Point) String() string {
	return fmt.Sprintf("revision %d (%s)", p.Revision, p.Time.UTC().Format("2006-01-02T15:04:05.000Z07:00"))
}

// Kind says why a snapshot was taken, and so when it may go.
type Kind string

// The kinds of snapshot.
const (
	// Scheduled snapshots make up the rounds that retention counts.
	Scheduled Kind = "scheduled"
	// Base snapshots begin a timeline, or carry it on after a gap.
	Base Kind = "base"
	// Compacted snapshots shorten a restore.
	Compacted Kind = "compacted"
	// OnDemand snapshots stay until an operator deletes them.
	OnDemand Kind = "ondemand"
)

// A Snapshot is a full copy of the database.
type Snapshot struct {
	store.File
	// Timeline, Point and Kind are zero for one without a marker, such as a copy from elsewhere.
	Timeline Timeline
	Point
	Kind Kind
	// Round is when a scheduled snapshot was due, in Unix seconds.
	Round int64
	// Suspect is set if it was taken from a member that was then found corrupt.
	Suspect bool
	// nameLength is that of NAME in NAME-NODE-SECONDS, if the marker of an on-demand snapshot gives it.
	nameLength int64
}

func (s Snapshot) marker() string {
	detail := cmp.Or(s.nameLength, s.Round)
	return path.Join(s.Timeline.dir(), fmt.Sprintf("%019d-%d-%s-%d-%s.full", s.Revision, s.Time.UnixMilli(), s.Kind, detail, s.Name))
}

// A Delta holds every change from one revision to another.
type Delta struct {
	store.File
	First int64
	Last  Point
}

func deltaName(t Timeline, first int64, last Point) string {
	return path.Join(t.dir(), fmt.Sprintf("%019d-%019d-%d.delta", first, last.Revision, last.Time.UnixMilli()))
}

// A Chain is what a store holds of one timeline, in the order of revisions.
type Chain struct {
	Timeline  Timeline
	Snapshots []Snapshot
	Deltas    []Delta
	// orphans are the markers whose files are gone.
	orphans    []string
	suspicions []suspicion
}

// A Catalog is what a store holds.
type Catalog struct {
	// Snapshots holds all of them, oldest first.
	Snapshots []Snapshot
	// Chains is in the order of epochs.
	Chains []Chain
}

var (
	snapshotPattern = regexp.MustCompile(`^[^/]+-(\d{9,12})(?:\.zip)?(?:\.age)?$`)
	timelinePattern = regexp.MustCompile(`^` + timelinesDir + `/([0-9a-f]+)-(\d{1,18})-([0-9a-f]{1,16})/([^/]+)$`)
	markerPattern   = regexp.MustCompile(`^(\d{19})-(\d+)-([a-z]+)-(\d+)-(.+)\.full$`)
	deltaPattern    = regexp.MustCompile(`^(\d{19})-(\d{19})-(\d+)\.delta$`)
)

func number(digits string) int64 {
	n, _ := strconv.ParseInt(digits, 10, 64)
	return n
}

// ReadCatalog lists a store.
func ReadCatalog(ctx context.Context, s store.Store) (Catalog, error) {
	// Markers first: each is written after its snapshot, so none can look orphaned.
	files, err := s.List(ctx, timelinesDir, true)
	if err != nil {
		return Catalog{}, err
	}
	top, err := s.List(ctx, "", false)
	return NewCatalog(append(files, top...)), err
}

// NewCatalog makes sense of a listing. It passes over files that are not backups.
func NewCatalog(files []store.File) (c Catalog) {
	snapshots := map[string]Snapshot{}
	for _, f := range files {
		if m := snapshotPattern.FindStringSubmatch(f.Name); m != nil {
			snapshots[f.Name] = Snapshot{File: f, Point: Point{Time: time.Unix(number(m[1]), 0)}}
		}
	}
	chains := map[Timeline]Chain{}
	for _, f := range files {
		in := timelinePattern.FindStringSubmatch(f.Name)
		if in == nil {
			continue
		}
		t := Timeline{Fingerprint: in[1], Epoch: uint64(number(in[2]))}
		_ = t.Cluster.UnmarshalText([]byte(in[3])) // the pattern has checked it
		chain := chains[t]
		chain.Timeline = t
		if m := deltaPattern.FindStringSubmatch(in[4]); m != nil {
			chain.Deltas = append(chain.Deltas, Delta{File: f, First: number(m[1]), Last: Point{number(m[2]), time.UnixMilli(number(m[3])).UTC()}})
		} else if s, ok := parseSuspicion(in[4]); ok {
			chain.suspicions = append(chain.suspicions, s)
		} else if m := markerPattern.FindStringSubmatch(in[4]); m == nil {
			continue
		} else if s, ok := snapshots[m[5]]; ok {
			s.Timeline, s.Point, s.Kind, s.Round = t, Point{number(m[1]), time.UnixMilli(number(m[2])).UTC()}, Kind(m[3]), number(m[4])
			if s.Kind == OnDemand {
				s.nameLength, s.Round = s.Round, 0
			}
			snapshots[s.Name], chain.Snapshots = s, append(chain.Snapshots, s)
		} else {
			chain.orphans = append(chain.orphans, f.Name)
		}
		chains[t] = chain
	}
	for t, chain := range chains {
		for _, s := range chain.suspicions {
			if !s.mark(chain) {
				chain.orphans = append(chain.orphans, s.name(t))
			}
		}
		for _, s := range chain.Snapshots {
			snapshots[s.Name] = s
		}
		chains[t] = chain
	}
	for _, s := range snapshots {
		c.Snapshots = append(c.Snapshots, s)
	}
	slices.SortFunc(c.Snapshots, func(a, b Snapshot) int { return cmp.Or(a.Time.Compare(b.Time), strings.Compare(a.Name, b.Name)) })
	for _, chain := range chains {
		slices.SortFunc(chain.Snapshots, func(a, b Snapshot) int { return cmp.Or(cmp.Compare(a.Revision, b.Revision), a.Time.Compare(b.Time)) })
		slices.SortFunc(chain.Deltas, func(a, b Delta) int { return strings.Compare(a.Name, b.Name) })
		c.Chains = append(c.Chains, chain)
	}
	slices.SortFunc(c.Chains, func(a, b Chain) int {
		return cmp.Or(cmp.Compare(a.Timeline.Epoch, b.Timeline.Epoch), a.end().Time.Compare(b.end().Time))
	})
	return c
}

// Chain returns the chain of a timeline, which may be empty.
func (c Catalog) Chain(t Timeline) Chain {
	if i := slices.IndexFunc(c.Chains, func(chain Chain) bool { return chain.Timeline == t }); i >= 0 {
		return c.Chains[i]
	}
	return Chain{Timeline: t}
}

// end returns the latest point that any file of the chain speaks of, restorable or not.
func (c Chain) end() (end Point) {
	for _, s := range c.Snapshots {
		end = later(end, s.Point)
	}
	for _, d := range c.Deltas {
		end = later(end, d.Last)
	}
	return end
}

func later(a, b Point) Point {
	if cmp.Or(cmp.Compare(b.Revision, a.Revision), b.Time.Compare(a.Time)) > 0 {
		return b
	}
	return a
}

// newest returns the snapshot with the highest revision, or the zero value.
func (c Chain) newest() Snapshot {
	if len(c.Snapshots) == 0 {
		return Snapshot{}
	}
	return c.Snapshots[len(c.Snapshots)-1]
}

// without returns the chain less one file.
func (c Chain) without(name string) Chain {
	c.Snapshots = slices.DeleteFunc(slices.Clone(c.Snapshots), func(s Snapshot) bool { return s.Name == name })
	c.Deltas = slices.DeleteFunc(slices.Clone(c.Deltas), func(d Delta) bool { return d.Name == name })
	return c
}
