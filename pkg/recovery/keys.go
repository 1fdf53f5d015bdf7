package recovery

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/encryption"
	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/etcd/offline"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/pki/token"
)

// keys holds all that may open a database's secrets.
//
// The secrets are sealed with the server token of their time, and that token is sealed with a seal key,
// of which every later set of secrets has a copy. So one data dir, or one token, opens a cluster's whole history.
type keys struct {
	passwords, sealKeys []string
}

func (all memories) keys(given token.Token) (k keys) {
	k.passwords = appendNew(nil, given.Password)
	for _, m := range all {
		k.passwords = appendNew(appendNew(k.passwords, m.Tokens.Passwords[model.ServerToken]), m.password)
		for _, key := range m.sealKeys {
			k.sealKeys = appendNew(k.sealKeys, key)
		}
	}
	return k
}

func appendNew(list []string, s string) []string {
	if s == "" || slices.Contains(list, s) {
		return list
	}
	return append(list, s)
}

func (k keys) empty() bool { return len(k.passwords)+len(k.sealKeys) == 0 }

func (k keys) open(c records) (sealed cluster.Sealed, err error) {
	err = cluster.ErrWrongToken
	for i := 0; i < len(k.passwords) && errors.Is(err, cluster.ErrWrongToken); i++ {
		sealed, err = c.Open(token.Token{Password: k.passwords[i]})
	}
	if errors.Is(err, cluster.ErrWrongToken) {
		sealed, err = c.OpenWithSealKeys(k.sealKeys)
	}
	// The settings were sealed at the last rotation, and this one may have changed since.
	sealed.Settings.SecretsEncryption = c.encryption.Encrypts(sealed.Settings.SecretsEncryption)
	return sealed, err
}

// records are those of a database that a reset or restore goes by.
type records struct {
	cluster.Contents
	encryption encryption.Record
}

// A source is a point of the backups, opened, with what the same store knows of later times.
type source struct {
	records
	sealed cluster.Sealed
	// newest are the newest secrets that the store or the data dir knows.
	newest model.Secrets
	// rotatedLater is set if the CAs were rotated after the point, and nothing at hand opens the new ones.
	rotatedLater bool
	// later is nil if the store holds nothing newer, or if laterErr kept it from being read.
	later    *later
	laterErr error
}

// later is the latest point of a store.
type later struct {
	backup.Point
	records
	// changed counts the keys that were written after the point that is restored.
	changed int
}

func (s source) fingerprint() string { return identity.Fingerprint(s.sealed.Secrets.Authorities) }

// openSource opens what was found with the given token, which may be empty, or with what the data dir remembers.
func openSource(ctx context.Context, found backup.Found, given token.Token, remembered memories) (s source, err error) {
	if s.records, _, err = readContents(found.Path(), 0); err != nil {
		return s, err
	}
	err = s.unseal(given, remembered, found.Plan.Base.Timeline.Fingerprint, time.Now(), func(fingerprint string) (*later, error) {
		return readLater(ctx, found, fingerprint)
	})
	return s, err
}

func readLater(ctx context.Context, found backup.Found, fingerprint string) (*later, error) {
	latest, newer, err := found.Latest(ctx, fingerprint)
	if !newer || err != nil {
		return nil, err
	}
	defer latest.Close()
	contents, changed, err := readContents(latest.Path(), found.Revision)
	if err != nil {
		return nil, err
	}
	return &later{latest.Point, contents, changed}, nil
}

// readContents reads a database, and counts the keys that were written after a revision.
func readContents(path string, after int64) (c records, changed int, err error) {
	db, err := offline.Open(path)
	if err != nil {
		return c, 0, err
	}
	defer db.Close()
	if c.Contents, err = cluster.ContentsOf(db); err != nil {
		return c, 0, err
	}
	if c.encryption, err = encryption.Key.Read(db); err != nil || after == 0 {
		return c, 0, err
	}
	err = db.Each(func(kv *mvccpb.KeyValue) error {
		if kv.ModRevision > after {
			changed++
		}
		return nil
	})
	return c, changed, err
}

// CheckOpens reports whether a restore into dir could open what was found. tok may be empty.
// It returns false, and no error, if there is nothing to try.
func CheckOpens(ctx context.Context, dir datadir.Dir, found backup.Found, tok token.Token) (bool, error) {
	remembered := recall(dir)
	if remembered.keys(tok).empty() {
		return false, nil
	}
	_, err := openSource(ctx, found, tok, remembered)
	return err == nil, err
}

// SecretsKeys returns the keys that encrypt the Secrets in what find finds. It calls find only if it has something to open that with.
func SecretsKeys(ctx context.Context, dir datadir.Dir, tok token.Token, find func() (backup.Found, error)) ([]pki.SecretsKey, error) {
	remembered := recall(dir)
	if remembered.keys(tok).empty() {
		return nil, errors.New("give the cluster's --token, or run this on one of its servers")
	}
	found, err := find()
	if err != nil {
		return nil, err
	}
	defer found.Close()
	s, err := openSource(ctx, found, tok, remembered)
	return s.newest.AllSecretsKeys(), err
}
