package process

import (
	"slices"
	"strings"
)

// withheld lists prefixes of the variables that no child inherits. The first
// three carry tokens and S3 keys. With the last, the API server would tell
// systemd that the whole server is ready.
var withheld = []string{"QUORATE_", "K3S_", "AWS_", "NOTIFY_SOCKET="}

// inherited filters environ in place.
func inherited(environ []string) []string {
	return slices.DeleteFunc(environ, func(entry string) bool {
		return slices.ContainsFunc(withheld, func(prefix string) bool { return strings.HasPrefix(entry, prefix) })
	})
}
