package etcd

import (
	"reflect"
	"sync"

	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/etcdserver/api/rafthttp"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

// mute drops the member's messages to a peer, until unmute or until the member is sent a database. It may be called again.
//
// A member that has joined in this run has a second way to each peer, which etcd calls a remote, and falls back to once the peer
// is removed. etcd's CutPeer stops that but keeps it, and so panics at its next call or when the member stops. This takes it out.
func (m *Member) mute(id quorum.ID) {
	t, key := m.transport(), reflect.ValueOf(types.ID(id))
	if peer, ok := t.Get(types.ID(id)).(rafthttp.Pausable); ok {
		peer.Pause()
	}
	fields := reflect.ValueOf(t).Elem()
	lock, _ := reflect.TypeAssert[*sync.RWMutex](unexported(fields, "mu").Addr())
	lock.Lock()
	remotes := unexported(fields, "remotes")
	remote := remotes.MapIndex(key)
	remotes.SetMapIndex(key, reflect.Value{})
	lock.Unlock()
	if remote.IsValid() {
		ended, _ := reflect.TypeAssert[rafthttp.Pausable](remote)
		ended.Pause()
	}
}

func (m *Member) unmute(id quorum.ID) {
	m.isolating.Lock()
	defer m.isolating.Unlock()
	if peer, ok := m.transport().Get(types.ID(id)).(rafthttp.Pausable); ok && !m.isolated {
		peer.Resume()
	}
}

func (m *Member) transport() *rafthttp.Transport {
	t, _ := reflect.TypeAssert[*rafthttp.Transport](unexported(reflect.ValueOf(m.server).Elem().FieldByName("r"), "transport"))
	return t
}

// unexported opens a field of etcd's. TestMutingAPeerIsRepeatable fails if another version lacks it.
func unexported(of reflect.Value, name string) reflect.Value {
	field := of.FieldByName(name)
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
}
