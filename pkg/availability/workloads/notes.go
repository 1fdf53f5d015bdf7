package workloads

import (
	"fmt"
	"maps"
	"slices"

	"quorate.dev/quorate/pkg/base/listing"
	"quorate.dev/quorate/pkg/cluster/health"
)

var stageTexts = map[Stage]string{
	Untouched:    "Nothing has been moved",
	TrafficMoved: "Traffic has been moved, and no Pod",
	PodsReplaced: "Traffic and stateless Pods have been moved, and other Pods keep Kubernetes's timers",
}

// Notes says what has been done about silent hosts, and why not more. Any server can tell.
func (v Values) Notes() (notes []health.Problem) {
	all, hosts := v.hosts(), map[string][]string{}
	for _, h := range all {
		stage := StageOf(h.Node)
		if !h.Silent && stage == Untouched {
			continue
		}
		text := stageTexts[stage]
		if hold := holdOf(h, all); h.Silent && stage != PodsReplaced && hold != "" {
			text += ": " + string(hold)
		}
		hosts[text] = append(hosts[text], h.Node.Name)
	}
	for _, text := range slices.Sorted(maps.Keys(hosts)) {
		notes = append(notes, health.Problem{
			What: fmt.Sprintf("Fell silent: %s. %s.", listing.Short(slices.Sorted(slices.Values(hosts[text]))), text),
			Next: "check the power and the network there; a host that returns is used again by itself",
		})
	}
	return notes
}
