package cluster

import (
	"slices"

	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/impair"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// ownMember is what a server knows of its member without a probe. It is the zero value if there is none.
type ownMember struct {
	id      quorum.ID
	badDisk bool
}

// usableVoters returns those that the proxy should send calls to, best first. An impaired one is used only if no other can be.
func usableVoters(probed quorum.Members, probes etcd.Probes, known quorum.Members, own ownMember) (usable quorum.Members) {
	for _, m := range probed {
		if m.Health != quorum.Healthy || probes[m.ID].IsLearner || probes[m.ID].Draining {
			continue
		}
		switch _, listed := known.ByID(m.ID); {
		case !listed && len(usable) > 0: // the local member, which comes last, and may have been removed
		case m.ID == own.id: // if unlisted, it may have joined and outlived the others since the list was read
			m.Impaired = own.badDisk // calls to any other member would cross the same lossy link
			usable = slices.Insert(usable, 0, m)
		default:
			usable = append(usable, m)
		}
	}
	if sound := usable.Filter(func(m quorum.Member) bool { return !m.Impaired }); len(sound) > 0 {
		return sound
	}
	return usable
}

func linksOf(probes etcd.Probes, except quorum.ID) (links []impair.Link) {
	for id, answer := range probes {
		if id != except {
			links = append(links, answer.Link)
		}
	}
	return links
}
