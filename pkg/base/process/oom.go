package process

import (
	"fmt"
	"os"
	"strings"
)

// The kubelet gives itself -999, and the most important Pods -997.
const ownOOMScore, childOOMScore = "-999", "-998"

// ShieldFromOOM lowers this process's score, unless the operator has set one. That needs CAP_SYS_RESOURCE,
// and does nothing without it.
func ShieldFromOOM() { replaceOOMScore("self", "0", ownOOMScore) }

// rankChildForOOM puts a child, which has inherited the score of a shielded process, just behind it.
func rankChildForOOM(pid int) { replaceOOMScore(fmt.Sprint(pid), ownOOMScore, childOOMScore) }

func replaceOOMScore(process, from, to string) {
	path := "/proc/" + process + "/oom_score_adj"
	if score, err := os.ReadFile(path); err == nil && strings.TrimSpace(string(score)) == from {
		_ = os.WriteFile(path, []byte(to), 0)
	}
}

// RankFirstForOOM has the kernel end a child before any other process.
func RankFirstForOOM(pid int) {
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", pid), []byte("1000"), 0)
}
