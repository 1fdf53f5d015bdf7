package store

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/config"
)

func TestOnlyAPacedUploadWaitsAndNeverForLong(t *testing.T) {
	hurried, start := &s3{S3: config.S3{Timeout: 4 * time.Minute}}, time.Now()
	// wait is when the last byte is due.
	wait := func(s Store, size int64) time.Duration {
		return s.(*s3).timetable(size, start).From(size + partSize).Start.Sub(start)
	}
	require.Equal(t, 4*time.Second, wait(Paced(hurried), 4*pacedRate-partSize))
	require.InDelta(t, time.Minute, wait(Paced(hurried), 8<<30), float64(time.Millisecond))
	require.Zero(t, hurried.timetable(8<<30, start).Rate)
	require.Equal(t, Folder("dir"), Paced(Folder("dir")))
}
