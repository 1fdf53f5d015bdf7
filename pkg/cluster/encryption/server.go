package encryption

import (
	"cmp"
	"context"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/cluster/mirror"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/etcd/offline"
)

const askTimeout = 5 * time.Second

// Key holds the cluster's Record.
var Key = cluster.Record[Record](cluster.Prefix + "encryption")

// Begin has the cluster in a database that no member has open encrypt its Secrets, whatever it has recorded.
func Begin(db *offline.DB) error {
	return cmp.Or(db.Delete([]string{string(Key)}), Key.Create(db, Record{Stage: Rewriting}))
}

// Values configures a Server.
type Values struct {
	Records *watched.Value[mirror.Copy]
	// Known returns the servers as this one remembers them.
	Known func() model.Roster
	// Settings are those that the server has started with.
	Settings config.Shared
	// Start is how it writes Secrets at first.
	Start model.SecretsState
	// Remember stores whether the cluster encrypts, for the next start.
	Remember func(encrypts bool) error
	// Configure tells the server's API server whether to encrypt, and reports whether it has followed.
	Configure func(ctx context.Context, encrypts bool) (followed bool, err error)
}

// A Server keeps one server doing what the cluster has recorded, unless its own flag says otherwise.
type Server struct {
	Values
	state watched.Value[model.SecretsState]
	// encrypts is whether the cluster does, as the data dir has it.
	encrypts watched.Value[bool]
	// stuck is why the work does not go on, while this server leads.
	stuck watched.Value[string]
}

// NewServer returns a Server that has yet to Run.
func NewServer(v Values) *Server {
	s := &Server{Values: v}
	s.state.Set(v.Start)
	s.encrypts.Set(v.Settings.SecretsEncryption)
	return s
}

// State is for the server's entry in the registry.
func (s *Server) State() model.SecretsState { return s.state.Get() }

// Shared returns the settings with which a server has to join.
func (s *Server) Shared() config.Shared {
	settings := s.Settings
	settings.SecretsEncryption = s.encrypts.Get()
	return settings
}

// record returns the watched copy, if that is current.
func (s *Server) record() (r Record, known bool) {
	records := s.Records.Get()
	r, _ = Key.Cached(records)
	return r.Or(s.Settings), records != nil
}

// Record returns what the cluster has decided, as far as this server knows.
func (s *Server) Record() Record {
	r, _ := s.record()
	return r
}

// Notes says why Secrets are in the clear, if they are.
func (s *Server) Notes() []health.Problem {
	r, known := s.record()
	if !known {
		return nil
	}
	return r.notes(sortServers(s.Known().Current()), s.stuck.Get())
}

// Run follows the record until ctx ends.
func (s *Server) Run(ctx context.Context) {
	loop := run.Loop{Name: "follow the cluster's setting for encrypting Secrets yet", Every: time.Second, Wake: s.Records.Changed}
	loop.Run(ctx, func(ctx context.Context) error {
		if r, known := s.record(); known {
			return s.follow(ctx, r.Encrypts(s.encrypts.Get()))
		}
		return nil
	})
}

func (s *Server) follow(ctx context.Context, encrypts bool) error {
	if encrypts != s.encrypts.Get() {
		if err := s.Remember(encrypts); err != nil {
			return err
		}
		s.encrypts.Set(encrypts)
	}
	state, other := s.State(), Writes(!encrypts)
	if state.Flag != config.Unset || state.Writes != other {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if followed, err := s.Configure(ctx, encrypts); !followed {
		return err
	}
	state.Writes = Writes(encrypts)
	s.state.Set(state)
	logrus.Infof("This server's encryption of Secrets is now %s, as the cluster has recorded", state.Writes)
	return nil
}

// Writes names the way of an API server with quorate's configuration.
func Writes(encrypts bool) model.Encryption {
	if encrypts {
		return model.EncryptionOn
	}
	return model.EncryptionOff
}
