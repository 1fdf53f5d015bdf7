package witness

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net/http"
	"net/netip"
	"time"

	"github.com/sirupsen/logrus"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/mirror"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/registry"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/cluster/witness/pairing"
)

// Entry holds the address of the witness that spec.witness names, or last named.
var Entry = cluster.Record[pairing.Address](cluster.Prefix + "witness")

// An Announcement tells the servers where a witness is.
type Announcement struct {
	Name        string         `json:"name"`
	Address     netip.AddrPort `json:"address"`
	Certificate string         `json:"certificate"`
}

// A Welcome answers it.
type Welcome struct {
	Trust
	// Named is set if spec.witness names the caller. Otherwise nothing was recorded.
	Named bool `json:"named,omitempty"`
}

// The routes on which a `quorate witness`, and an agent, announce themselves.
var (
	Announce      = serverapi.Route[Announcement, Welcome]{Path: "/v1/witness/announce", Access: model.AgentToken}
	AnnounceAgent = serverapi.Route[Announcement, Welcome]{Path: "/v1/agent/witness", Access: model.NodePassword}
)

// Declared returns spec.witness, going by a watched copy of the records.
func Declared(records mirror.Copy) api.WitnessSpec {
	saved, _ := cluster.SpecRecord.Cached(records)
	return saved.Spec.Witness
}

// Wanted returns the address of that witness, as far as it is known.
func Wanted(records mirror.Copy) pairing.Address {
	spec := Declared(records)
	if entry, _ := Entry.Cached(records); spec.Name != "" && entry.Name == spec.Name {
		return entry
	}
	return pairing.Address{S3: spec.S3, Name: spec.Name}
}

// Registrar takes announcements, on a server.
type Registrar struct {
	Cluster *cluster.Cluster
	Trust   func() Trust
}

// Serve adds its routes.
func (r Registrar) Serve(mux *serverapi.Mux) {
	Announce.Serve(mux, func(ctx context.Context, a Announcement) (Welcome, error) { return r.register(ctx, a, r.checkName) })
	AnnounceAgent.Serve(mux, func(ctx context.Context, a Announcement) (Welcome, error) {
		a.Name = serverapi.CallerOf(ctx).User // an agent speaks only for itself
		return r.register(ctx, a, func(context.Context, pairing.Address, pairing.Address) error { return nil })
	})
}

// maxCertificate is several times the size of one that a witness makes.
const maxCertificate = 4 << 10

func (a Announcement) address() (pairing.Address, error) {
	block, _ := pem.Decode([]byte(a.Certificate))
	if block != nil && len(a.Certificate) <= maxCertificate && a.Name != "" && a.Address.IsValid() && a.Address.Addr().Zone() == "" {
		if _, err := x509.ParseCertificate(block.Bytes); err == nil {
			return pairing.Address{Name: a.Name, URL: "https://" + a.Address.String(), Certificate: a.Certificate}, nil
		}
	}
	return pairing.Address{}, serverapi.Errorf(http.StatusBadRequest, "a witness needs a name, an address and a certificate")
}

func (r Registrar) register(ctx context.Context, a Announcement, check func(_ context.Context, old, next pairing.Address) error) (Welcome, error) {
	next, err := a.address()
	if err != nil {
		return Welcome{}, err
	}
	records := r.Cluster.Records.Get()
	if records == nil {
		return Welcome{}, errors.New("it has no etcd quorum in reach")
	}
	welcome := Welcome{Trust: r.Trust(), Named: Declared(records).Name == a.Name}
	if welcome.Named && Wanted(records) == next {
		return welcome, nil
	}
	stored, err := Entry.Get(ctx, r.Cluster.Etcd)
	if err == nil {
		err = check(ctx, stored.Value, next)
	}
	if err != nil || !welcome.Named || stored.Value == next {
		return welcome, err
	}
	logrus.Infof("Witness %s has announced itself at %s", a.Name, next.URL)
	return welcome, Entry.Swap(ctx, r.Cluster.Etcd, stored.Revision, next)
}

// checkName keeps a `quorate witness` from the name of a Node, and from that of another witness that answers.
func (r Registrar) checkName(ctx context.Context, old, next pairing.Address) error {
	records, err := registry.ReadWithAgent(ctx, r.Cluster.Etcd, next.Name)
	if err != nil {
		return err
	}
	_, agent := records.Agents[next.Name]
	if _, server := records.Servers[next.Name]; server || agent {
		return serverapi.Errorf(http.StatusConflict, "the name %q is a Node's; give the witness another --node-name", next.Name)
	}
	if old.Name != next.Name || old == next {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	client := r.Cluster.API.Trusting([]byte(old.Certificate))
	defer client.Close()
	if _, err := read.Call(ctx, client, old.URL, Trust{}); err == nil {
		return serverapi.Errorf(http.StatusConflict, "witness %s is running at %s; stop that one, or choose another --node-name", old.Name, old.URL)
	}
	return nil
}
