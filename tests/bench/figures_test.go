//go:build bench

package bench

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

// A row is one figure, beside its baseline.
type row struct {
	what, quorate, baseline, aim string
	met                          bool
}

func (r row) verdict() string {
	switch {
	case r.aim == "":
		return ""
	case r.met:
		return "met"
	}
	return "missed"
}

var rows []row

func TestMain(m *testing.M) {
	run := lab.Main // which runs this program again, inside the lab
	if os.Geteuid() != 0 {
		run = (*testing.M).Run
	}
	code := run(m)
	if len(rows) > 0 {
		fmt.Printf("\nAll servers and clients on one host with %d cores. Figures are median / worst (trials).\n\n", runtime.NumCPU())
		fmt.Println("| What | quorate | Baseline | Aim | |\n|---|---|---|---|---|")
	}
	for _, r := range rows {
		fmt.Printf("| %s | %s | %s | %s | %s |\n", r.what, r.quorate, r.baseline, r.aim, r.verdict())
	}
	os.Exit(code)
}

// samples holds one figure for each trial. Higher is worse, except for a rate.
type samples struct {
	unit   string
	values []float64
}

func (s *samples) add(value float64) { s.values = append(s.values, value) }

func (s *samples) addTime(d time.Duration) {
	s.unit = "ms"
	s.add(float64(d.Microseconds()) / 1000)
}

func (s *samples) median() float64 { return slices.Sorted(slices.Values(s.values))[len(s.values)/2] }

func (s *samples) worst() float64 {
	if strings.HasSuffix(s.unit, "/s") {
		return slices.Min(s.values)
	}
	return slices.Max(s.values)
}

func (s *samples) String() string {
	return fmt.Sprintf("%.0f / %.0f %s (%d)", s.median(), s.worst(), s.unit, len(s.values))
}

func report(t *testing.T, r row) {
	t.Logf("%+v", r)
	rows = append(rows, r)
}

// compare reports a figure whose median should be at most, or for a rate at least, a multiple of the baseline's.
func compare(t *testing.T, what string, own, base *samples, factor float64) {
	ratio := own.median() / base.median()
	bound, met := "at most", ratio <= factor
	if strings.HasSuffix(own.unit, "/s") {
		bound, met = "at least", ratio >= factor
	}
	report(t, row{what, own.String(), base.String(), fmt.Sprintf("%s %.3g times; is %.3g", bound, factor, ratio), met})
}

// timeUntil returns the time from start until check passes. It looks far more often than the harness does.
func timeUntil(t *testing.T, start time.Time, what string, check harness.Check) time.Duration {
	t.Helper()
	for {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		err := check(ctx)
		if cancel(); err == nil {
			return time.Since(start)
		}
		require.Less(t, time.Since(start), 5*time.Minute, "waited until %s: %v", what, err)
		time.Sleep(10 * time.Millisecond)
	}
}

// memory sums a field of /proc/PID/smaps_rollup, in MiB.
func memory(field string, pids ...int) (mib float64) {
	for _, pid := range pids {
		data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
		if _, rest, ok := strings.Cut(string(data), "\n"+field+":"); ok {
			kib, _ := strconv.ParseFloat(strings.Fields(rest)[0], 64)
			mib += kib / 1024
		}
	}
	return mib
}

// family returns a process and its children.
func family(pid int) []int {
	pids := []int{pid}
	for _, child := range harness.ChildrenOf(pid) {
		pids = append(pids, child.PID)
	}
	return pids
}
