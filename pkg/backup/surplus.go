package backup

import (
	"slices"
	"strings"
)

// Surplus returns, of this cluster's on-demand snapshots with exactly this base name, all but the
// newest that retention keeps. One whose base name cannot be told for sure is never among them.
func (w Writer) Surplus(all []Snapshot, name string) []Snapshot {
	if w.Retention == 0 {
		return nil
	}
	own := slices.DeleteFunc(slices.Clone(all), func(s Snapshot) bool { return s.Timeline.Fingerprint != w.Timeline.Fingerprint })
	nodes := w.nodesOf(own)
	named := slices.DeleteFunc(own, func(s Snapshot) bool { return s.Kind != OnDemand || s.baseName(nodes) != name })
	return named[:max(0, len(named)-w.Retention)]
}

// nodesOf returns the Nodes that are known to write to a store.
func (w Writer) nodesOf(snapshots []Snapshot) map[string]bool {
	nodes := map[string]bool{w.Node: true}
	for _, s := range snapshots {
		base := s.baseName(nil)
		if s.Kind == Scheduled {
			base = w.settings.Name
		}
		if node, ok := strings.CutPrefix(s.stem(), base+"-"); ok {
			nodes[node] = true
		}
	}
	return nodes
}

// stem returns NAME-NODE out of the file's name.
func (s Snapshot) stem() string { return s.Name[:max(0, strings.LastIndex(s.Name, "-"))] }

// baseName returns NAME, or "" if that is in doubt. Both NAME and NODE may hold dashes,
// so a marker that does not say where NAME ends is read against the known Nodes.
func (s Snapshot) baseName(nodes map[string]bool) (base string) {
	stem := s.stem()
	if s.nameLength > 0 && s.nameLength < int64(len(stem)) {
		return stem[:s.nameLength]
	}
	if strings.Count(stem, "-") == 1 {
		base, _, _ = strings.Cut(stem, "-")
		return base
	}
	for node := range nodes {
		if rest, ok := strings.CutSuffix(stem, "-"+node); ok && base != "" {
			return ""
		} else if ok {
			base = rest
		}
	}
	return base
}
