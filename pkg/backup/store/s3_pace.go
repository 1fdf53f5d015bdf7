package store

import (
	"time"

	"quorate.dev/quorate/pkg/base/pace"
)

const (
	// pacedRate, in bytes a second, leaves the cores and the link to etcd for most of the time.
	pacedRate = 32 << 20
	// pacedShare is the most of a transfer's timeout that pacing may use up.
	pacedShare = 0.25
)

// Paced returns a store that spreads its large uploads over time, for work that nobody waits for.
func Paced(s Store) Store {
	if bucket, ok := s.(*s3); ok {
		paced := *bucket
		paced.paced = true
		return &paced
	}
	return s
}

// timetable is that of an upload in parts.
func (s *s3) timetable(size int64, start time.Time) pace.Timetable {
	if !s.paced {
		return pace.Timetable{}
	}
	return pace.Timetable{Start: start, Rate: max(pacedRate, float64(size+partSize)/(pacedShare*s.Timeout.Seconds()))}
}
