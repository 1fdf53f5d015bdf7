package harness

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// WriteFile writes a file, and makes the folders above it.
func WriteFile(t testing.TB, path, contents string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(contents), 0o600))
}

// ReadFile returns a file's contents.
func ReadFile(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

// ReadToken returns the token in a file of the data dir, and the password at its end.
func (s *Server) ReadToken(t testing.TB, file string) (token, password string) {
	t.Helper()
	token = strings.TrimSpace(ReadFile(t, s.Path(file)))
	return token, token[strings.LastIndex(token, ":")+1:]
}

// Fingerprint describes everything under dir, by path. It is empty if dir does not exist.
func Fingerprint(t testing.TB, dir string) map[string]string {
	t.Helper()
	entries := map[string]string{}
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return entries
	}
	require.NoError(t, filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := e.Info()
		if err != nil {
			return err
		}
		var data []byte
		if info.Mode().IsRegular() {
			data, err = os.ReadFile(path)
		}
		entries[path] = fmt.Sprintf("%s %s %x", info.Mode(), info.ModTime(), sha256.Sum256(data))
		return err
	}))
	return entries
}

// Lines splits text into lines, without their ends.
func Lines(text string) (lines []string) {
	for line := range strings.Lines(text) {
		lines = append(lines, strings.TrimSuffix(line, "\n"))
	}
	return lines
}

// Grep returns the lines of text that contain phrase.
func Grep(text, phrase string) []string {
	return slices.DeleteFunc(Lines(text), func(line string) bool { return !strings.Contains(line, phrase) })
}

// Blocks returns the lines of a manual page's code blocks in one language, by heading.
func Blocks(t testing.TB, page, language string) map[string][]string {
	t.Helper()
	sections := map[string][]string{}
	var heading string
	var inBlock bool
	for _, line := range Lines(ReadFile(t, "../../docs/"+page)) {
		line = strings.TrimSpace(line) // a block may be part of a numbered step
		if title, ok := strings.CutPrefix(line, "## "); ok {
			heading = title
		} else if strings.HasPrefix(line, "```") {
			inBlock = line == "```"+language
		} else if inBlock {
			sections[heading] = append(sections[heading], line)
		}
	}
	return sections
}
