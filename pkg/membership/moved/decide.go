// Package moved lets members that have all started at new addresses find each other.
//
// etcd changes a member's address only with a quorum, and has none while each dials the others where they were.
// So the servers tell each other where their members are, over the server API, whose certificates prove that they
// belong to the cluster. Each member then listens to the others at those addresses too. Raft elects a leader as
// ever, and the leader corrects the member list. Nothing is changed on disk before that.
package moved

import (
	"fmt"
	"slices"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

// A Sighting is a server's own word on where it and its member are.
type Sighting struct {
	Member  quorum.ID `json:"member"`
	PeerURL string    `json:"peerURL"`
	URL     string    `json:"url"`
	// Led is set if the member knows a leader.
	Led bool `json:"led,omitempty"`
}

// A view is what one server has found out.
type view struct {
	self Sighting
	// listed is the own member's list, and others holds the latest sighting from each other server.
	listed quorum.Members
	others []Sighting
	// asked holds the members whose servers have been called where they were, with an answer or without.
	asked []quorum.ID
}

// A plan is what follows from a view.
type plan struct {
	// links holds the address of each member to listen to there.
	links map[quorum.ID]string
	// found are the servers that the links rest on, this one first. unproven is set if they have no leader, and so may be copies.
	found    []string
	unproven bool
	// mute lists the members at whose listed address another one is. That one's refusal would stop the own member.
	mute []quorum.ID
	// refusal says why a member that has moved gets no link, and isCopy that this is the own one.
	refusal error
	isCopy  bool
}

func (v view) plan() plan {
	p := plan{links: map[quorum.ID]string{}, found: []string{v.self.URL}, unproven: !v.self.Led}
	all, voters := append([]Sighting{v.self}, v.others...), 0
	for _, m := range v.listed {
		var at []Sighting
		for _, s := range all {
			if s.Member == m.ID && !slices.ContainsFunc(at, func(other Sighting) bool { return other.PeerURL == s.PeerURL }) {
				at = append(at, s)
			}
		}
		home := slices.ContainsFunc(at, func(s Sighting) bool { return s.PeerURL == m.PeerURL })
		switch {
		case len(at) > 1 && m.ID == v.self.Member && home && v.self.PeerURL != m.PeerURL:
			return plan{refusal: quorum.Copied(m), isCopy: true}
		case len(at) > 1:
			if p.refusal = fmt.Errorf("member %s is running at both %s and %s, so one is a copy", m, at[0].PeerURL, at[1].PeerURL); m.ID == v.self.Member && !home {
				return plan{refusal: p.refusal}
			}
			continue
		case len(at) == 0, !home && !slices.Contains(v.asked, m.ID):
			continue
		case m.ID != v.self.Member:
			p.found, p.unproven = append(p.found, at[0].URL), p.unproven && !at[0].Led
			if !home {
				p.links[m.ID] = at[0].PeerURL
			}
		}
		if !m.Learner {
			voters++
		}
	}
	if p.unproven && voters < quorum.Majority(len(v.listed.Voters())) { // only a majority has every write, to compare with the backups
		clear(p.links)
	}
	return p.muting(v, all)
}

func (p plan) muting(v view, all []Sighting) plan {
	p.mute = nil
	for _, m := range v.listed.Without(v.self.Member) {
		if p.links[m.ID] == "" && slices.ContainsFunc(all, func(s Sighting) bool { return s.PeerURL == m.PeerURL && s.Member != m.ID }) {
			p.mute = append(p.mute, m.ID)
		}
	}
	return p
}

// unlinked is the plan while the backups have not been compared, or go further.
func (p plan) unlinked(v view) plan {
	p.links = nil
	return p.muting(v, append([]Sighting{v.self}, v.others...))
}

// settled reports whether there is nothing to look for.
func (v view) settled(p plan) bool {
	self, _ := v.listed.ByID(v.self.Member)
	return v.self.Led && len(p.links) == 0 && len(p.mute) == 0 && (self.PeerURL == v.self.PeerURL || self.ID == 0)
}
