package witness

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/cluster/serverapi/connlimit"
	"quorate.dev/quorate/pkg/cluster/witness/pairing"
	"quorate.dev/quorate/pkg/pki"
)

// AnnounceInterval is how often a witness that no server calls announces itself.
const AnnounceInterval = 2 * time.Second

// Stored is all that a named witness keeps on disk.
type Stored struct {
	Format int `json:"format"`
	// Certificate and Key are its own, and open nothing.
	Certificate string `json:"certificate"`
	Key         string `json:"key"`
	Trust       Trust  `json:"trust"`
	// Pin is the CA hash of the token by which it has first come to Trust, if that had one.
	Pin    string         `json:"pin,omitempty"`
	Record pairing.Record `json:"record,omitzero"`
}

// A Host is a named witness.
type Host struct {
	path string
	// saving is held while stored changes.
	saving sync.Mutex
	stored watched.Value[Stored]
	// called is when a server last read the record, in Unix nanoseconds.
	called atomic.Int64
}

// Path is the file of the witness that owns a data dir.
func Path(dir datadir.Dir) string { return dir.Path("witness", "state.json") }

// Open reads a witness's file, or makes up a new witness. It writes nothing.
func Open(dir datadir.Dir) (*Host, error) {
	h := &Host{path: Path(dir)}
	stored, err := datadir.ReadJSON[Stored](h.path)
	if err == nil && stored.Format > pairing.Format {
		return nil, errFormat(h.path, stored.Format)
	}
	if _, unusable := tls.X509KeyPair([]byte(stored.Certificate), []byte(stored.Key)); err != nil || unusable != nil {
		if errors.Is(err, fs.ErrPermission) {
			return nil, err
		} else if !errors.Is(err, fs.ErrNotExist) { // the servers pair again with a witness that was wiped
			logrus.Warnf("%s cannot be read, so this witness starts afresh", h.path)
		}
		certificate, key, err := pki.NewPinned()
		if err != nil {
			return nil, err
		}
		stored = Stored{Format: pairing.Format, Certificate: string(certificate), Key: string(key)}
	}
	h.stored.Set(stored)
	return h, nil
}

// Stored returns what it has on disk, or will have after its first Learn.
func (h *Host) Stored() Stored { return h.stored.Get() }

// Announcement returns that of this witness.
func (h *Host) Announcement(name string, address netip.AddrPort) Announcement {
	return Announcement{Name: name, Address: address, Certificate: h.Stored().Certificate}
}

// InUse reports whether a server has read the record just now.
func (h *Host) InUse() bool {
	return time.Since(time.Unix(0, h.called.Load())).Abs() < AnnounceInterval
}

func (h *Host) update(change func(*Stored)) error {
	h.saving.Lock()
	defer h.saving.Unlock()
	next := h.Stored()
	if change(&next); reflect.DeepEqual(next, h.Stored()) {
		return nil
	}
	if err := datadir.WriteJSON(h.path, next); err != nil {
		return err
	}
	h.stored.Set(next)
	return nil
}

// Learn takes what a server says of the cluster, unless that server is behind in a rotation.
func (h *Host) Learn(t Trust) error {
	return h.update(func(s *Stored) {
		if len(t.PeerCA) > 0 && t.Serial >= s.Trust.Serial {
			s.Trust = t
		}
	})
}

// Enrol is Learn for a server that has proved itself by a token's CA hash, whatever the witness knew before.
func (h *Host) Enrol(t Trust, pin string) error {
	return h.update(func(s *Stored) { s.Trust, s.Pin = t, pin })
}

// Serve answers servers until ctx ends.
func (h *Host) Serve(ctx context.Context, l net.Listener) error {
	certificate, err := tls.X509KeyPair([]byte(h.Stored().Certificate), []byte(h.Stored().Key))
	if err != nil {
		return errors.Join(err, l.Close())
	}
	server := h.routes().Server(&tls.Config{Certificates: []tls.Certificate{certificate}, GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		servers := x509.NewCertPool()
		servers.AppendCertsFromPEM(h.Stored().Trust.PeerCA)
		return &tls.Config{
			MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{certificate}, SessionTicketsDisabled: true,
			ClientCAs: servers, ClientAuth: tls.RequireAndVerifyClientCert,
		}, nil
	}})
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.ServeTLS(connlimit.Listener(l, connlimit.Limits{New: 64, Waiting: 1, Bytes: 32 << 10}), "", ""); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (h *Host) routes() *serverapi.Mux {
	register := pairing.NewRegister(h.Stored().Record, datadir.RandomHex(16), func(r pairing.Record) error {
		err := h.update(func(s *Stored) { s.Record = r })
		if err == nil && r.Winner != 0 {
			logrus.Warnf("Member %s has lost the other voter, and may go on alone", r.Winner)
		}
		return err
	})
	noToken := func(context.Context, model.Access, serverapi.Caller) error { return errors.ErrUnsupported }
	mux := serverapi.NewMux(nil, noToken, func() error { return nil })
	read.Serve(mux, func(ctx context.Context, t Trust) (got tagged, err error) {
		h.called.Store(time.Now().UnixNano())
		if err := h.Learn(t); err != nil {
			return got, err
		}
		got.Record, got.Tag, err = register.Read(ctx)
		return got, err
	})
	swap.Serve(mux, func(ctx context.Context, next tagged) (serverapi.None, error) {
		return serverapi.None{}, register.Swap(ctx, next.Tag, next.Record)
	})
	return mux
}
