package logcheck

import (
	"maps"

	"quorate.dev/quorate/pkg/base/datadir"
)

// reached holds, by a member's name, an index up to which its log has been committed and on disk.
// No name is used twice, and a log never loses such entries, so the index holds for good.
// A value is never changed once it has been made.
type reached map[string]uint64

func (r reached) with(news reached) reached {
	merged := reached{}
	maps.Copy(merged, r)
	for name, index := range news {
		merged[name] = max(merged[name], index)
	}
	return merged
}

func (r reached) only(keep func(name string) bool) reached {
	kept := maps.Clone(r)
	maps.DeleteFunc(kept, func(name string, _ uint64) bool { return !keep(name) })
	return kept
}

const fileVersion = 1

type file struct {
	Version int     `json:"version"`
	Reached reached `json:"reached"`
}

func path(dir datadir.Dir) string { return dir.Path("server", "last-entries.json") }

// load does without a file that it cannot read: the other servers have the same record.
func load(dir datadir.Dir) reached {
	if f, err := datadir.ReadJSON[file](path(dir)); err == nil && f.Version == fileVersion {
		return f.Reached
	}
	return nil
}

func save(dir datadir.Dir, r reached) error {
	return datadir.WriteJSON(path(dir), file{fileVersion, r})
}
