package pace

import (
	"context"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAReadWaitsUntilItIsDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		text, start := io.NewSectionReader(strings.NewReader("0123456789"), 0, 10), time.Now()
		readAt := func(ctx context.Context, timetable Timetable, offset int64) (time.Duration, error) {
			_, err := timetable.Hold(ctx, text).ReadAt(make([]byte, 1), offset)
			return time.Since(start), err
		}
		slow := Timetable{Start: start, Rate: 2}
		for _, tc := range []struct {
			timetable Timetable
			offset    int64
			want      time.Duration
		}{
			{Timetable{}.From(100), 9, 0},
			{slow, 0, 0},
			{slow, 4, 2 * time.Second},
			{slow, 3, 2 * time.Second}, // overdue
			{slow.From(10), 2, 6 * time.Second},
		} {
			at, err := readAt(t.Context(), tc.timetable, tc.offset)
			require.NoError(t, err)
			require.Equal(t, tc.want, at)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		at, err := readAt(ctx, slow.From(100), 0)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Equal(t, 7*time.Second, at)
	})
}
