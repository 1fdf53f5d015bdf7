package migrate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	humanize "github.com/dustin/go-humanize"

	"quorate.dev/quorate/pkg/backup/store"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/failpoint"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/state"
)

// A Destination is where a bundle goes.
type Destination struct {
	Store store.Store
	Name  string
}

// Export fences the source and writes its bundle. It returns the export's ID.
func (s Source) Export(ctx context.Context, to Destination, newServers []string, components []Migrator) (string, error) {
	m, err := s.plan(ctx, newServers)
	if err != nil {
		return "", err
	}
	id := m.Export.ID
	if written, err := to.check(ctx, id); err != nil || written {
		return id, err
	}
	if _, err := s.password(); err != nil {
		return id, err
	}
	s.Say("Checked the cluster and %s; this is export %s", to.Store.URL(to.Name), id)
	if !m.Export.Fenced {
		if err := s.announce(ctx, m); err != nil {
			return id, err
		}
		failpoint.Reach("export-announced")
	}
	stopped, err := s.fence(ctx, m)
	if err != nil {
		return id, err
	}
	s.Say("Fenced %d of %d servers", len(stopped), len(s.Known.Servers))
	failpoint.Reach("export-fenced")
	if err := s.bundle(ctx, id, to, components); err != nil {
		return id, fmt.Errorf("%w; the source is fenced, so run this again, or `quorate migrate abort`", err)
	}
	failpoint.Reach("export-written")
	return id, nil
}

// check reports whether the bundle has been written, and otherwise makes sure that it can be.
func (d Destination) check(ctx context.Context, id string) (written bool, err error) {
	file, err := d.Store.Open(ctx, d.Name)
	if err == nil {
		defer func() { _ = file.Close() }()
		if h, err := readHeader(file); err != nil || string(h.ID[:]) != id {
			return false, fmt.Errorf("%s exists, and is not this export's bundle; give --to the name of a new file", d.Store.URL(d.Name))
		}
		return true, nil
	}
	if probe := d.Name + ".probe-" + datadir.RandomHex(4); errors.Is(err, fs.ErrNotExist) {
		if err = d.Store.Create(ctx, probe, io.NewSectionReader(strings.NewReader("probe"), 0, 5)); err == nil {
			_ = d.Store.Delete(ctx, probe) // a store may be write-only
			return false, nil
		}
	}
	return false, fmt.Errorf("cannot write the bundle: %w; choose another --to", err)
}

func (s Source) password() (string, error) {
	tokens, err := state.Open(s.Dir).Tokens()
	if password := tokens.Passwords[model.ServerToken]; err == nil && password != "" {
		return password, nil
	}
	return "", fmt.Errorf("%s holds no server token (%v); run this on another server", s.Dir.Tokens(), err) //nolint:errorlint // err may be nil
}

func (s Source) bundle(ctx context.Context, id string, to Destination, components []Migrator) error {
	var parts []part
	for _, c := range components {
		if optional, _ := c.(Optional); optional.Empty {
			continue
		}
		// What an earlier run has saved stays as it is.
		path := filepath.Join(s.Dir.Exports(), id, c.Name())
		if err := datadir.CreateStream(path, 0o600, func(w io.Writer) error { return c.Migrate(ctx, w) }); err != nil && !errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("%s: %w", c.Name(), err)
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		size, err := file.Seek(0, io.SeekEnd)
		if err != nil || size == 0 {
			return fmt.Errorf("%s is empty or unreadable; delete it", path)
		}
		parts = append(parts, part{c.Name(), io.NewSectionReader(file, 0, size)})
		s.Say("Saved %s (%s)", c.Name(), humanize.IBytes(uint64(size)))
		failpoint.Reach("exported-" + c.Name())
	}
	password, err := s.password()
	if err != nil {
		return err
	}
	file, err := datadir.NewScratch(s.Dir.DB())
	if err != nil {
		return err
	}
	defer file.Close()
	if err := writeBundle(file, id, password, parts); err != nil {
		return err
	}
	return to.Store.Create(ctx, to.Name, file.Contents())
}
