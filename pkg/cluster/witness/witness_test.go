package witness

import (
	"context"
	"crypto/tls"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/cluster/witness/pairing"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/etcd/standin"
	"quorate.dev/quorate/pkg/pki"
)

// server returns what a server of a new cluster says of it, and a client with a certificate from one of its CAs.
func server(t *testing.T) (Trust, func(datadir.CAName) *Client) {
	keys, err := pki.NewAuthorities(time.Now())
	require.NoError(t, err)
	return Trust{PeerCA: keys.Trusted(datadir.EtcdPeerCA)}, func(ca datadir.CAName) *Client {
		pair := datadir.Dir(t.TempDir()).Leaf(datadir.EtcdPeer)
		_, err := pki.Issuer{Authorities: keys, Lifetime: time.Hour}.Ensure(pki.Leaf{CA: ca, User: "a", Client: true}, pair, time.Now())
		require.NoError(t, err)
		certificate, err := tls.LoadX509KeyPair(pair.Cert, pair.Key)
		require.NoError(t, err)
		return &Client{API: serverapi.NewCertificateClient(nil, certificate)}
	}
}

func serve(t *testing.T, dir datadir.Dir, trust Trust) (_ *Host, _ pairing.Address, stop func()) {
	host, err := Open(dir)
	require.NoError(t, err)
	require.NoError(t, host.Learn(trust))
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	served := make(chan error)
	go func() { served <- host.Serve(ctx, l) }()
	stop = sync.OnceFunc(func() { cancel(); require.NoError(t, <-served) })
	t.Cleanup(stop)
	address, err := host.Announcement("w", l.Addr().(*net.TCPAddr).AddrPort()).address()
	require.NoError(t, err)
	return host, address, stop
}

func TestOnlyItsOwnServersReachAWitness(t *testing.T) {
	trust, own := server(t)
	_, stranger := server(t)
	_, address, _ := serve(t, datadir.Dir(t.TempDir()), trust)
	_, other, _ := serve(t, datadir.Dir(t.TempDir()), trust)
	reads := func(c *Client, a pairing.Address) error {
		_, _, err := c.At(a).Read(t.Context())
		return err
	}
	require.NoError(t, reads(own(datadir.EtcdPeerCA), address))
	require.Error(t, reads(own(datadir.ClientCA), address), "a kubelet")
	require.Error(t, reads(stranger(datadir.EtcdPeerCA), address), "a server of another cluster")
	address.URL = other.URL
	require.Error(t, reads(own(datadir.EtcdPeerCA), address), "another witness at its address")
}

func TestARestartKeepsAWinAndClosesAnOpenPairing(t *testing.T) {
	trust, own := server(t)
	dir, client := datadir.Dir(t.TempDir()), own(datadir.EtcdPeerCA)
	for _, winner := range []quorum.ID{0, 1} {
		_, address, stop := serve(t, dir, trust)
		_, tag, err := client.At(address).Read(t.Context())
		require.NoError(t, err)
		record := pairing.Record{Format: pairing.Format, Pairing: "id", Winner: winner}
		require.NoError(t, client.At(address).Swap(t.Context(), tag, record))
		stop()

		_, address, stop = serve(t, dir, trust)
		require.ErrorContains(t, client.At(address).Swap(t.Context(), tag, record), "has changed")
		got, _, err := client.At(address).Read(t.Context())
		require.NoError(t, err)
		record.Closed = winner == 0
		require.Equal(t, record, got)
		stop()
	}
}

func TestAServerThatIsBehindDoesNotBringOldCAsBack(t *testing.T) {
	old, _ := server(t)
	rotated, _ := server(t)
	rotated.Serial = 1
	host, _, _ := serve(t, datadir.Dir(t.TempDir()), old)
	for _, trust := range []Trust{rotated, old, {}} {
		require.NoError(t, host.Learn(trust))
	}
	require.Equal(t, rotated, host.Stored().Trust)
}

func TestVersion1OfThePairingOpens(t *testing.T) {
	folder := etcd.Folder{Dir: datadir.Dir(t.TempDir())}
	data, err := os.ReadFile("testdata/pairing-v1.json")
	require.NoError(t, err)
	require.NoError(t, datadir.WriteFile(folder.Pairing(), data, 0o600))
	saved, err := Load(folder)
	require.NoError(t, err)
	require.Equal(t, pairing.Saved{Format: 1, Member: 0xa, Claimed: true, Pairing: pairing.Pairing{
		ID: "5f1c", Pair: standin.Pair{Voters: [2]quorum.ID{0xa, 0xb}, Removed: 2}, Witness: pairing.Address{S3: true},
	}}, saved)

	require.NoError(t, Save(folder, pairing.Saved{}))
	saved, err = Load(folder)
	require.NoError(t, err)
	require.Zero(t, saved)
	require.NoError(t, datadir.WriteFile(folder.Pairing(), []byte(`{"format": 2}`), 0o600))
	_, err = Load(folder)
	require.ErrorContains(t, err, "has format 2")
}
