package manifests

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"quorate.dev/quorate/pkg/base/datadir"
)

var extensions = []string{".yaml", ".yml", ".json"}

// list returns the manifests under dir, without hidden files and those that have a .skip beside them.
// It follows links, and enters each folder once.
func list(dir string) (names []string, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	entered := map[string]bool{}
	// A folder's own name beats a link to it, so that adding a link renames no manifest.
	for folders, links := []string{"."}, []string{}; len(folders)+len(links) > 0; folders = folders[1:] {
		if len(folders) == 0 {
			folders, links = links[:1:1], links[1:]
		}
		real, linkErr := filepath.EvalSymlinks(filepath.Join(dir, folders[0]))
		if linkErr != nil || entered[real] {
			continue
		}
		entered[real] = true
		entries, readErr := os.ReadDir(real)
		err = errors.Join(err, readErr)
		for _, e := range entries {
			name := filepath.Join(folders[0], e.Name())
			switch path := filepath.Join(dir, name); {
			case strings.HasPrefix(e.Name(), "."): // as editors and configuration tools name a file until it is whole
			case e.IsDir():
				folders = append(folders, name)
			case e.Type() == os.ModeSymlink && isFolder(path):
				links = append(links, name)
			case slices.Contains(extensions, strings.ToLower(filepath.Ext(name))) && !datadir.Exists(path+".skip"):
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return names, err
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
