package datastore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"path/filepath"

	_ "modernc.org/sqlite" // the driver

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/limited"
)

const (
	// walHeaderBytes change whenever SQLite starts its log afresh. Until then, the log holds every page that has changed in the database.
	walHeaderBytes = 32
	// liveKeys reads kine's table, which has a row for each revision.
	liveKeys = `SELECT name, value, lease FROM kine WHERE id IN (SELECT MAX(id) FROM kine GROUP BY name) AND deleted = 0 ORDER BY id`
)

func openSQLite(ctx context.Context, path, scratch string) (*Store, error) {
	copied := filepath.Join(scratch, "state.db")
	if err := whileUnchanged(path+"-wal", walHeaderBytes, func() error {
		if err := errors.Join(copyFile(path, copied), datadir.Remove(copied+"-wal")); err != nil {
			return err
		}
		if err := copyFile(path+"-wal", copied+"-wal"); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}); err != nil {
		return nil, err
	}
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: copied}).String())
	if err != nil {
		return nil, err
	}
	s := &Store{Kind: SQLite, Close: func() { _ = db.Close() }}
	var verdict string
	if err = db.QueryRowContext(ctx, `PRAGMA quick_check(1)`).Scan(&verdict); err == nil && verdict != "ok" {
		err = errors.New(verdict)
	}
	if err == nil {
		err = db.QueryRowContext(ctx, `SELECT MAX(id) FROM kine`).Scan(&s.Revision)
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("state.db is damaged, or not K3s's (%w); if it is a copy, copy it again with state.db-wal", err)
	}
	s.Each = func(visit func(Key) error) error {
		rows, err := db.QueryContext(ctx, liveKeys)
		if err != nil {
			return err
		}
		defer func() { _ = rows.Close() }()
		for rows.Next() {
			var key Key
			var lease sql.NullInt64
			if err := rows.Scan(&key.Name, &key.Value, &lease); err != nil {
				return err
			}
			key.Expires = lease.Int64 != 0
			if err := visit(key); err != nil {
				return err
			}
		}
		return rows.Err()
	}
	return s, nil
}

func copyFile(from, to string) error {
	file, err := limited.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	return datadir.WriteStream(to, 0o600, func(w io.Writer) error {
		_, err := io.Copy(w, file)
		return err
	})
}
