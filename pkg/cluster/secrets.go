package cluster

import (
	"encoding/json"
	"errors"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"quorate.dev/quorate/pkg/etcd/offline"
	"quorate.dev/quorate/pkg/release"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/token"
)

// Sealed is what Bootstrap.Secrets holds: all that a server needs beyond etcd's contents.
type Sealed struct {
	Secrets  serverapi.Secrets  `json:"secrets"`
	Settings serverapi.Settings `json:"settings"`
	// Epoch and Reached are not sealed; OpenSecrets reads them from the same database.
	Epoch   uint64           `json:"-"`
	Reached release.Versions `json:"-"`
}

// OpenSecrets unseals the secrets in a database that no member has open.
func OpenSecrets(database string, tok token.Token) (sealed Sealed, err error) {
	db, err := offline.Open(database)
	if err != nil {
		return sealed, err
	}
	defer db.Close()
	bootstrap, err := BootstrapRecord.Read(db)
	if err != nil {
		return sealed, err
	}
	if bootstrap.Secrets == nil {
		return sealed, errors.New("the backup holds no quorate cluster, or one in its first moments; quorate restores only its own")
	}
	sealed, err = token.UnsealJSON[Sealed](tok.Password, bootstrap.Secrets)
	if errors.Is(err, token.ErrWrongToken) || (err == nil && tok.CAHash != "" && tok.CAHash != token.HashCA(sealed.Secrets.ServerCA())) {
		return sealed, errors.New("the token does not open this backup; give --token the server token that its cluster had at the time")
	} else if err != nil {
		return sealed, err
	}
	standing, serversErr := StandingIn(db)
	sealed.Reached = standing.Reached()
	sealed.Epoch, err = EpochRecord.Read(db)
	return sealed, errors.Join(err, serversErr, sealed.Secrets.Validate())
}

// StandingIn returns the servers in a database that no member has open.
func StandingIn(db *offline.DB) (s serverapi.Standing, err error) {
	ledger, err := LedgerRecord.Read(db)
	if s.ClusterID = ledger.Cluster; err != nil {
		return s, err
	}
	err = db.Each(func(kv *mvccpb.KeyValue) (err error) {
		if IsServerKey(string(kv.Key)) {
			var e serverapi.Server
			err = json.Unmarshal(kv.Value, &e)
			e.Retired = ledger.IsRetired(e.Node)
			s.Servers = append(s.Servers, e)
		}
		return err
	})
	return s, err
}

// Read reads the record from a database that no member has open. One that is absent reads as the zero value.
func (r Record[T]) Read(db *offline.DB) (value T, err error) {
	data, err := db.Get(string(r))
	if err == nil && data != nil {
		err = json.Unmarshal(data, &value)
	}
	return value, r.wrap(err)
}
