package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"quorate.dev/quorate/pkg/base/limited"
)

const (
	// maxFileSize stops a wrong path, such as a device or a database, from being read whole.
	maxFileSize = 256 * limited.KiB
	// maxConfigSize is for the config file and all its drop-ins, with their aliases expanded.
	maxConfigSize = 1 * limited.MiB
)

// A reader is limited.ReadFile or limited.ReadFileOrPipe.
type reader func(path string, limit limited.Size) ([]byte, error)

// readConfig reads the config file and then its drop-ins, by name. named is the
// --config setting. On an error it also returns what it had read by then.
func readConfig(named value, host Host) ([]entry, error) {
	path, where := host.ConfigFile, ""
	if len(named.items) > 0 && named.items[0].text != "" {
		var err error
		where = named.items[0].where
		if path, err = host.absolute(named.items[0].text); err != nil {
			return nil, fmt.Errorf("%s: %w", where, err)
		}
	}
	entries, size, err := readConfigFile(path, limited.ReadFileOrPipe)
	switch missing := errors.Is(err, fs.ErrNotExist); {
	case missing && where != "":
		return nil, fmt.Errorf("%s: config file %s does not exist; create it or correct the path", where, quotePath(path))
	case err != nil && !missing:
		return nil, err
	}

	dir := path + ".d"
	dropIns, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return entries, unreadableConfig(dir, err)
	}
	for _, f := range dropIns {
		// Editors keep locks and copies under names that start with a dot.
		ext := strings.ToLower(filepath.Ext(f.Name()))
		if f.IsDir() || strings.HasPrefix(f.Name(), ".") || ext != ".yaml" && ext != ".yml" {
			continue
		}
		dropIn := filepath.Join(dir, f.Name())
		more, moreSize, err := readConfigFile(dropIn, limited.ReadFile)
		if err != nil {
			return entries, err
		}
		if size += moreSize; size > maxConfigSize {
			return entries, fmt.Errorf("%s: with this file the settings are larger than %s; remove some", dropIn, maxConfigSize)
		}
		entries = append(entries, more...)
	}
	return entries, nil
}

func readConfigFile(path string, read reader) ([]entry, limited.Size, error) {
	text, err := readText(path, read)
	if err != nil {
		return nil, 0, unreadableConfig(path, err)
	}
	return parseYAML(path, text)
}

func unreadableConfig(path string, err error) error {
	return fmt.Errorf("cannot read %s: %w; make it readable, or name another file with --config", quotePath(path), fileError(err))
}

// readToken returns the one line of a token file.
func readToken(path string) (string, error) {
	text, err := readText(path, limited.ReadFileOrPipe)
	if err != nil {
		return "", fmt.Errorf("cannot read %s: %w; name a file that holds the token", quotePath(path), fileError(err))
	}
	switch text = strings.TrimSpace(text); {
	case text == "":
		return "", fmt.Errorf("%s is empty; write the token into it", quotePath(path))
	case strings.Contains(text, "\n"):
		return "", fmt.Errorf("%s has several lines; leave only the token in it", quotePath(path))
	}
	return text, nil
}

func readText(path string, read reader) (string, error) {
	data, err := read(path, maxFileSize)
	if err != nil {
		return "", err
	}
	return decodeText(data)
}

// merge folds entries, in order, into one layer: the last value of a key wins,
// and key+ appends. A key without a value is unset. Faulty entries are left out.
func (t table) merge(entries []entry) (layer, error) {
	l := layer{}
	var problems Problems
	for _, e := range entries {
		if problems.Add(t.mergeEntry(l, e)); problems.full() {
			break
		}
	}
	return l, problems.Err()
}

func (t table) mergeEntry(l layer, e entry) error {
	s := t.find(e.key)
	switch {
	case s == nil:
		return fmt.Errorf("%s: %w", e.position, t.unknown("key", "", e.key))
	case s.name == configFlag:
		return fmt.Errorf("%s: a config file cannot name another; put further files in the .d folder beside it", e.position)
	}
	items, err := e.items()
	if err != nil {
		return err
	}
	if e.appends {
		items = append(l[s.name].items, items...)
	}
	switch {
	case len(items) > 1 && !s.kind.isList() && !s.foreign:
		return fmt.Errorf("%[1]s: %[2]s takes one value, not a list; write `%[2]s: VALUE`", e.position, s.name)
	case len(items) == 0 && isNull(e.value):
		delete(l, s.name)
	default:
		l[s.name] = value{fromFile, items}
	}
	return nil
}
