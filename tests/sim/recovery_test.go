package sim

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"quorate.dev/quorate/internal/resetplan"
	"quorate.dev/quorate/internal/state"
	"quorate.dev/quorate/pkg/membership"
	"quorate.dev/quorate/pkg/serverapi"
)

// A backup is a lone snapshot, which knows nothing of later times.
type backup struct {
	*contents
	keys uint64
}

func (w *world) backUp(c *etcd) { w.backups = append(w.backups, backup{c.contents, c.keys}) }

func (c *contents) list() serverapi.Standing {
	return serverapi.Standing{ClusterID: c.ledger.Cluster, Epoch: c.epoch, Servers: c.servers}
}

var errCrashed = errors.New("the host has crashed")

// command runs one on a host whose server is stopped.
func (h *host) command(name string, do func() error) (err error) {
	h.stop()
	if !h.survive(func() { err = do() }) {
		err = errCrashed
	}
	h.logf("%s on %s: %v", name, h.node, err)
	return err
}

// reset is `quorate server --cluster-reset`.
func (h *host) reset() error {
	return h.command("reset", func() error {
		stored := h.read(h.disk.identity)
		if stored.Restoring || !stored.Established {
			return errors.New("there is no cluster to reset")
		}
		if err := resetplan.CheckReset(stored, false); err != nil {
			return err
		}
		h.unstage(stored.Peers.ClusterID)
		own := h.disk.folder.data
		if own == nil || own.corrupt || h.disk.folder.tombstone {
			return errors.New("there is no member to reset from")
		}
		if self, listed := own.contents.members.ByID(own.id); !listed || self.Learner {
			return errors.New("the member is no voter")
		}
		from := backup{own.contents, h.disk.keys}
		past, err := h.checkAlone(from, true)
		if err == nil {
			h.replaceMember(stored.Server, past, from)
		}
		return err
	})
}

// restore is a reset from a backup, which may make a copy.
func (h *host) restore(index int, copying bool) error {
	from, request := h.backups[index], fmt.Sprint(index, copying)
	return h.command("restore "+request, func() (err error) {
		stored := h.read(h.disk.identity)
		sound := stored.Established && !stored.Restoring
		if err := resetplan.CheckRestore(stored, request, sound && h.disk.folder.data != nil, copying); err != nil {
			return err
		}
		var past resetplan.History
		if copying {
			from = backup{withoutHosts(from.contents), h.next()}
		} else if past, err = h.checkAlone(from, false); err != nil {
			return err
		}
		if own := (state.Server{Node: h.node, Copied: copying}); sound && h.disk.keys == from.keys {
			h.replaceMember(own, past, from)
		} else {
			h.replaceIdentity(own, past, from)
		}
		if copying {
			h.joinURL = ""
		}
		return h.store().Restored(request)
	})
}

func withoutHosts(source *contents) *contents {
	return &contents{ledger: source.ledger, spec: source.spec, specOf: source.specOf}
}

func (h *host) checkAlone(from backup, settles bool) (resetplan.History, error) {
	var remembered []state.Contents
	for _, id := range append([]identity{h.disk.identity}, h.disk.former...) {
		if id.keys == from.keys {
			remembered = append(remembered, h.read(id))
		}
	}
	past := resetplan.NewHistory(remembered, []serverapi.Standing{from.list()}, settles)
	past, err := past.Check(h.survey(from.keys, append(slices.Clone(past.URLs), h.joinURL)))
	if err == nil {
		h.checkNoLiveQuorum(from, past)
	}
	return past, err
}

// survey asks the servers at urls, and all that they name.
func (h *host) survey(keys uint64, urls []string) (s resetplan.Survey) {
	for i := 0; i < len(urls); i++ {
		other := h.at(urls[i], h, keys)
		if other == nil || slices.Contains(urls[:i], urls[i]) {
			continue
		}
		s.Moves, urls = append(s.Moves, other.fence), append(urls, other.fence.Export.NewServers...)
		if other.fenced() {
			continue
		}
		s.Lists, urls = append(s.Lists, other.peers.Peers), append(urls, other.peers.Peers.URLs("")...)
		if c := other.quorum(); c != nil {
			s.QuorumAt, s.Alive = urls[i], other.list(c)
		}
	}
	return s
}

func (h *host) replaceMember(own state.Server, past resetplan.History, from backup) {
	h.write()
	name := fmt.Sprintf("%s-%08x", h.node, h.next())
	staged := h.newCluster(name, from.keys, *from.contents)
	h.disk.staged = &folder{name: name, data: staged, unserved: true}
	next, reset := past.Next(staged.cluster.id, staged.contents.members[0], h.now)
	h.must(h.store().CommitReset(own, next, reset))
	h.unstage(staged.cluster.id)
	h.logf("%s has made cluster %s, epoch %d", h.node, next.ClusterID, next.Epoch)
}

func (h *host) replaceIdentity(own state.Server, past resetplan.History, from backup) {
	h.must(h.store().ReplaceIdentity(func() error {
		d := h.disk
		former := identity{files{}, d.keys}
		d.former = slices.Insert(d.former, 0, former)
		for _, path := range slices.Sorted(maps.Keys(d.files)) {
			if path != dir.Restoring() && path != dir.StayOut() {
				h.write()
				former.files[path] = d.files[path]
				delete(d.files, path)
			}
		}
		h.write()
		d.keys = from.keys
		h.must(h.store().SetTokens(secrets()))
		h.replaceMember(own, past, from)
		return nil
	}))
}

// A move is the latest export. There is one at a time.
type move struct {
	serverapi.Export
	// bundle is set once it has been written, and destination once it has been restored.
	bundle      *backup
	source      *etcd
	epoch       uint64
	destination *host
}

// tell passes a move to this server, and to all that it remembers and reaches.
func (s *server) tell(m serverapi.Migration) {
	for _, url := range append(s.peers.Peers.URLs(s.node), s.url) {
		if other := s.callOwn(url); other != nil {
			s.survive(func() { other.learn(m) })
		}
	}
}

// export is `quorate migrate export`.
func (s *server) export(to *host) {
	w, c := s.world, s.quorum()
	if c == nil || w.move.ID != "" {
		return
	}
	export := serverapi.Export{ID: fmt.Sprint("export-", s.next()), Cluster: c.id, NewServers: []string{to.url}, Fenced: true}
	w.move = move{Export: export, source: c, epoch: s.peers.Peers.Epoch}
	s.tell(serverapi.Migration{Export: export})
	w.run(time.Second)
	voters := c.members.Voters()
	fenced := voters.Filter(func(m membership.Member) bool {
		return slices.ContainsFunc(w.hosts, func(h *host) bool {
			f := h.disk.folder
			return h.side == s.side && h.server != nil && h.server.fence.Export.ID == export.ID && f.name == m.Name && f.data != nil && !f.tombstone
		})
	})
	if len(fenced) >= membership.Majority(len(voters)) {
		w.logf("the bundle of %s is written", export.ID)
		w.move.bundle, c.exported = &backup{withoutHosts(c.contents), c.keys}, true
	}
}

// importBundle is `quorate migrate restore`, on a new host that takes the place of an old one.
func (w *world) importBundle(place int) {
	m := &w.move
	if m.bundle == nil || m.destination != nil {
		return
	}
	h := w.replaceHost(place)
	past := resetplan.History{Last: serverapi.Standing{Epoch: m.epoch, Origin: m.ID}, URLs: m.source.list().URLs("")}
	m.destination, h.joinURL = h, ""
	_ = h.command("import", func() error { // it has no checks of its own to fail
		h.replaceIdentity(state.Server{Node: h.node}, past, *m.bundle)
		return nil
	})
	h.start()
}

// abort is `quorate migrate abort`. An operator runs it only while the destination has never served.
func (s *server) abort() {
	m := s.fence.Export
	if m.ID == "" || (m.ID == s.move.ID && s.move.destination != nil) {
		return
	}
	if m.ID == s.move.ID {
		s.move.source.exported = false
		s.move = move{}
	}
	s.logf("%s is aborted", m.ID)
	s.tell(serverapi.Migration{Revoked: []string{m.ID}})
}
