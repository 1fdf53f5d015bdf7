//go:build bench

package bench

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"quorate.dev/quorate/tests/harness"
)

// shrunk divides a size by SHRINK, for a quicker run.
func shrunk(size int) int {
	divisor, _ := strconv.Atoi(os.Getenv("SHRINK"))
	return max(1, size/max(1, divisor))
}

// A footprint is anonymous memory at one moment, in MiB, by the name of the process.
type footprint map[string]float64

// footprintOf reads the kernel's counters. Walking the page tables this often would slow the processes down.
func footprintOf(server int) footprint {
	f := footprint{}
	for _, p := range append(harness.ChildrenOf(server), harness.Child{PID: server, Name: "server"}) {
		var size, resident, files int
		statm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", p.PID)) // one that has just ended has no memory
		_, _ = fmt.Sscan(string(statm), &size, &resident, &files)
		f[p.Name] += float64((resident-files)*os.Getpagesize()) / (1 << 20)
	}
	return f
}

func (f footprint) total() (mib float64) {
	for _, part := range f {
		mib += part
	}
	return mib
}

func (f footprint) String() string {
	var parts []string
	for _, name := range slices.SortedFunc(maps.Keys(f), func(a, b string) int { return cmp.Compare(f[b], f[a]) }) {
		parts = append(parts, fmt.Sprintf("%s %.0f", name, f[name]))
	}
	return fmt.Sprintf("%.0f MiB: %s", f.total(), strings.Join(parts, ", "))
}

// peakDuring reads memory 20 times a second while do runs, and returns the largest reading.
func peakDuring(t *testing.T, read func() footprint, do func()) (peak footprint) {
	ctx, stop := context.WithCancel(t.Context())
	var sampling sync.WaitGroup
	defer sampling.Wait()
	defer stop()
	sampling.Go(func() {
		for last := false; !last; time.Sleep(50 * time.Millisecond) {
			last = ctx.Err() != nil
			if now := read(); now.total() > peak.total() {
				peak = now
			}
		}
	})
	do()
	return // the deferred calls let the last reading in
}
