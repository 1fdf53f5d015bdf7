package logging

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
)

// startTime is how long a child may take to find the others, and the objects that they make.
const startTime = time.Minute

// harmless matches the children's errors and warnings that ask nothing of an operator.
var harmless = anyOf(
	`^The manifest file is empty, ignoring`,
	`^Skipping API \S+ because it has no resources`,
	`^Resetting endpoints for master service`,
	`^Flexvolume plugin directory at .* Recreating`,
	`^Flag --register-node has been deprecated`,
	`Configuration migrated from version`,
	`^failed check for fsverity support`,
	// The controller tries again once its cache has caught up.
	`read version: \d+ is not as new as written version`,
	// Without CAP_SYS_RESOURCE, which check-config reports.
	`^"Failed to set rlimit on max file handles" err="operation not permitted"`,
	`failed to apply oom score .* permission denied`,
)

// whileStarting matches what every healthy start brings, but would be a fault later.
var whileStarting = anyOf(
	`namespaces \\"kube-system\\" not found`,
	`nodes? \\"[^"]*\\" not found`,
	`update node status exceeds retry count`,
	`^"Failed to wait until node is registered"`,
	`container runtime status check may not have completed yet|pleg has yet to be successful`,
	`Stats initialization may not have completed yet`,
	`no imagefs label for configured runtime`,
	`checkpoint is not found`,
	`^"Failed to list existing sets" .*no such file or directory`,
	`cni plugin not initialized`,
	`no relationship found between node`,
	`object "[^"]*"/"[^"]*" not registered`,
)

func anyOf(patterns ...string) *regexp.Regexp { return regexp.MustCompile(strings.Join(patterns, "|")) }

// demoteIfExpected makes such a message informational, so that it shows only with --debug or -v.
func (m *message) demoteIfExpected(sinceStart time.Duration) {
	if m.level >= logrus.InfoLevel {
		return
	}
	text := fmt.Sprintf("%s %v", m.text, m.fields["error"])
	if harmless.MatchString(text) || sinceStart < startTime && whileStarting.MatchString(text) {
		m.level = logrus.InfoLevel
	}
}
