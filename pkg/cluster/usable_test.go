package cluster

import (
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

func TestImpairedVotersAreALastResort(t *testing.T) {
	use := func(own ownMember, impaired ...bool) (ids []quorum.ID) {
		var members quorum.Members
		probes := etcd.Probes{}
		for i, is := range impaired {
			members = append(members, quorum.Member{ID: quorum.ID(i + 1), Health: quorum.Healthy, Impaired: is})
			probes[members[i].ID] = &etcd.Answer{StatusResponse: &pb.StatusResponse{}}
		}
		for _, m := range usableVoters(members, probes, members, own) {
			ids = append(ids, m.ID)
		}
		return ids
	}
	require.Equal(t, []quorum.ID{2, 3}, use(ownMember{}, true, false, false))
	require.Equal(t, []quorum.ID{1, 3}, use(ownMember{id: 2, badDisk: true}, false, true, false))
	require.Equal(t, []quorum.ID{2, 1, 3}, use(ownMember{id: 2}, false, true, false), "its own link is the lossy one")
	require.Equal(t, []quorum.ID{2, 1, 3}, use(ownMember{id: 2, badDisk: true}, true, true, true))
}
