package sim

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/recovery/resetplan"
)

// A backup is restored as a lone snapshot, which knows nothing of later times. A reset finds all of them in a store.
type backup struct {
	*contents
	keys uint64
	// end is its place in that store.
	end resetplan.Reach
}

func (s *server) backUp(c *etcd) {
	end := resetplan.Reach{Store: "store", Epoch: s.peers.Peers.Epoch, Cluster: c.id, Revision: int64(c.index)}
	s.backups = append(s.backups, backup{c.contents, c.keys, end})
}

// logReach returns how far a host's log goes in the cluster that it knows.
func (h *host) logReach(known model.Roster) (resetplan.Reach, bool) {
	own := h.disk.folder.data
	if own == nil || own.corrupt || h.disk.folder.tombstone || own.cluster.id != known.ClusterID {
		return resetplan.Reach{}, false
	}
	self, listed := own.contents.members.ByID(own.id)
	return resetplan.Reach{
		Node: h.node, Epoch: known.Epoch, Cluster: known.ClusterID, Index: own.contents.index, Revision: int64(own.contents.index), Learner: self.Learner,
	}, listed
}

func (c *contents) list() model.Roster {
	return model.Roster{ClusterID: c.ledger.Cluster, Epoch: c.epoch, Servers: c.servers}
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
func (h *host) reset(acceptLoss bool) error {
	return h.command(fmt.Sprint("reset ", acceptLoss), func() error {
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
		from := backup{contents: own.contents, keys: h.disk.keys}
		past, err := h.checkAlone(from, true)
		if err != nil {
			return err
		}
		evidence := past.Heard
		for _, b := range h.backups {
			if b.keys == from.keys {
				evidence.Reaches = append(evidence.Reaches, b.end)
			}
		}
		if acceptLoss {
			past = past.Beyond(evidence)
		} else if kept, known := h.logReach(stored.Peers); known {
			if err := past.CheckLoss(kept, evidence); err != nil {
				return err
			}
			h.checkNothingIsDropped(own)
		}
		h.replaceMember(stored.Server, past, from)
		return nil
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
			from = backup{contents: withoutHosts(from.contents), keys: h.next()}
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
	past := resetplan.NewHistory(remembered, []model.Roster{from.list()}, settles)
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
		if log, ok := other.logReach(other.peers.Peers); ok {
			s.Reaches = append(s.Reaches, log)
		}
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
	model.Export
	// bundle is set once it has been written, and destination once it has been restored.
	bundle      *backup
	source      *etcd
	epoch       uint64
	destination *host
}

// tell passes a move to this server, and to all that it remembers and reaches.
func (s *server) tell(m model.Migration) {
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
	export := model.Export{ID: fmt.Sprint("export-", s.next()), Cluster: c.id, NewServers: []string{to.url}, Fenced: true}
	w.move = move{Export: export, source: c, epoch: s.peers.Peers.Epoch}
	s.tell(model.Migration{Export: export})
	w.run(time.Second)
	voters := c.members.Voters()
	fenced := voters.Filter(func(m quorum.Member) bool {
		return slices.ContainsFunc(w.hosts, func(h *host) bool {
			f := h.disk.folder
			return h.side == s.side && h.server != nil && h.server.fence.Export.ID == export.ID && f.name == m.Name && f.data != nil && !f.tombstone
		})
	})
	if len(fenced) >= quorum.Majority(len(voters)) {
		w.logf("the bundle of %s is written", export.ID)
		w.move.bundle, c.exported = &backup{contents: withoutHosts(c.contents), keys: c.keys}, true
	}
}

// importBundle is `quorate migrate restore`, on a new host that takes the place of an old one.
func (w *world) importBundle(place int) {
	m := &w.move
	if m.bundle == nil || m.destination != nil {
		return
	}
	h := w.replaceHost(place)
	past := resetplan.History{Last: model.Roster{Epoch: m.epoch, Origin: m.ID}, URLs: m.source.list().URLs("")}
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
	s.tell(model.Migration{Revoked: []string{m.ID}})
}

// A reset that accepts no loss keeps every commit of its cluster that a backup holds, or a server that answers and that its data names.
func (h *host) checkNothingIsDropped(own *data) {
	for _, b := range h.backups {
		h.require(b.end.Cluster != own.cluster.id || b.index <= own.contents.index, "%s drops commits that a backup holds", h.node)
	}
	for _, entry := range own.contents.servers {
		other := h.at(entry.URL, h, h.disk.keys)
		if other == nil || other.fenced() {
			continue
		}
		if log, ok := other.logReach(other.peers.Peers); ok && log.Cluster == own.cluster.id && log.Epoch >= h.read(h.disk.identity).Peers.Epoch {
			h.require(log.Index <= own.contents.index, "%s drops commits that %s holds", h.node, other.node)
		}
	}
}
