// Package oom has the kernel end Pods before quorate's programs when memory runs out, and those before etcd.
package oom

import (
	"fmt"
	"os"
	"strings"
)

// The kubelet gives itself -999, and the most important Pods -997.
const own, child = "-999", "-998"

// ShieldSelf lowers this process's score, unless the operator has set one. That needs CAP_SYS_RESOURCE,
// and does nothing without it.
func ShieldSelf() { replace("self", "0", own) }

// RankChild puts a child, which has inherited the score of a shielded process, just behind it.
func RankChild(pid int) { replace(fmt.Sprint(pid), own, child) }

func replace(process, from, to string) {
	path := "/proc/" + process + "/oom_score_adj"
	if score, err := os.ReadFile(path); err == nil && strings.TrimSpace(string(score)) == from {
		_ = os.WriteFile(path, []byte(to), 0)
	}
}

// RankFirst has the kernel end a child before any other process.
func RankFirst(pid int) {
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", pid), []byte("1000"), 0)
}
