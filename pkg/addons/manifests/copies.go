package manifests

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

const (
	recordFormat = 1
	// maxEarlier bounds the versions that are remembered. An older one is still told by its file's time.
	maxEarlier = 100
)

// A version is the digest of a file's contents.
type version string

// A record is what the cluster knows of the servers' copies of one file. Its methods do no I/O.
type record struct {
	Format int `json:"format"`
	// Current is the one version that is applied. It is empty while a server that keeps no records may be applying its own.
	Current version `json:"current,omitempty"`
	// Modified is the time of the file that last became current.
	Modified time.Time `json:"modified,omitzero"`
	// Found is when it was first seen, if it is current only because it was the first.
	Found time.Time `json:"found,omitzero"`
	// Changed is etcd's revision when it became current by a change. Of two files with one object, the later has it.
	Changed int64 `json:"changed,omitempty"`
	// Applied is set once the cluster has had all of it.
	Applied bool `json:"applied,omitempty"`
	// Earlier holds the versions that it has replaced, the oldest first.
	Earlier []version `json:"earlier,omitempty"`
	// Copies are by the servers' IDs.
	Copies map[string]fileCopy `json:"copies,omitempty"`
	// Objects holds those of each version that a server has.
	Objects map[version]keys `json:"objects,omitempty"`
	// Kinds are all that the file has had.
	Kinds []schema.GroupVersionKind `json:"kinds,omitempty"`
}

// A fileCopy is one server's.
type fileCopy struct {
	Version version `json:"version"`
	// Left holds the objects that it has had, and that have not been deleted yet.
	Left keys `json:"left,omitempty"`
}

// observed is what a server finds in its folder.
type observed struct {
	server   string
	version  version
	objects  keys
	kinds    []schema.GroupVersionKind
	modified time.Time
	// watched is set if the file came or changed while the server was looking. A disk that is rolled back does not.
	watched bool
	// waits is set if the cluster's objects are not this version's, and a server that keeps no records may have applied them.
	waits    bool
	now      time.Time
	revision int64
}

// with returns the record that takes in what a server has observed.
func (r record) with(s observed) record {
	old, had := r.Copies[s.server]
	next := r
	next.Format = recordFormat
	if s.version != r.Current && r.givesWayTo(s) {
		next = next.superseded()
		next.Current, next.Modified = s.version, s.modified
		if s.watched || had && old.Version != s.version {
			// It is newer than all copies, also those that were never applied.
			next.Changed = s.revision
			for _, v := range slices.Sorted(maps.Keys(r.Objects)) {
				if !slices.Contains(next.Earlier, v) {
					next.Earlier = slices.Insert(next.Earlier, 0, v)
				}
			}
		} else {
			next.Found = s.now
		}
		next.Earlier = slices.DeleteFunc(next.Earlier, func(v version) bool { return v == s.version })
		next.Earlier = next.Earlier[max(0, len(next.Earlier)-maxEarlier):]
	}
	next.Kinds = slices.Clone(r.Kinds)
	for _, kind := range s.kinds {
		if !slices.Contains(next.Kinds, kind) {
			next.Kinds = append(next.Kinds, kind)
		}
	}
	next = next.withCopy(s.server, fileCopy{s.version, old.Left.with(r.Objects[old.Version]).without(s.objects)})
	next.Objects[s.version] = s.objects
	return next
}

// givesWayTo reports whether a copy that differs from the current version is the newer of the two. In doubt it is not.
func (r record) givesWayTo(s observed) bool {
	old, had := r.Copies[s.server]
	changed := old.Version != s.version
	inUse := slices.ContainsFunc(r.holders(), func(server string) bool { return server != s.server })
	switch age := slices.Index(r.Earlier, s.version); {
	case r.Current == "":
		return !s.waits && !s.modified.Before(r.Modified) || s.watched && changed
	case age >= 0 && s.watched:
		// Going back is a change. Going forward to a version that the others have left is only catching up.
		before := slices.Index(r.Earlier, old.Version)
		return changed && (!inUse || had && (before < 0 || before > age))
	case age >= 0:
		return had && changed && !inUse && s.modified.After(r.Modified)
	case s.watched && changed:
		return true
	case s.modified.Before(r.Modified):
		return false
	case had && changed: // while its server was stopped
		return true
	}
	// A new server's copy has a new time whatever it holds. The times count only if both files are older than the record.
	return !inUse || s.modified.After(r.Modified) && s.modified.Before(r.Found)
}

// superseded returns the record without a current version.
func (r record) superseded() record {
	if r.Earlier = slices.Clone(r.Earlier); r.Current != "" {
		r.Earlier = append(r.Earlier, r.Current)
	}
	r.Current, r.Found, r.Applied = "", time.Time{}, false
	return r
}

// holders returns the servers that have the current version.
func (r record) holders() (servers []string) {
	for server, c := range r.Copies {
		if c.Version == r.Current {
			servers = append(servers, server)
		}
	}
	return servers
}

func (r record) withCopy(server string, c fileCopy) record {
	all := map[string]fileCopy{}
	maps.Copy(all, r.Copies)
	all[server] = c
	r.Copies = all
	return r.keeping(func(string) bool { return true })
}

// keeping returns the record with only some servers' copies.
func (r record) keeping(keep func(server string) bool) record {
	copies, objects := map[string]fileCopy{}, map[version]keys{}
	for server, c := range r.Copies {
		if keep(server) {
			copies[server], objects[c.Version] = c, r.Objects[c.Version]
		}
	}
	r.Copies, r.Objects = copies, objects
	return r
}

// held returns the objects that no server may delete. What has left a copy that is not current may have left it by accident.
func (r record) held() (all keys) {
	for _, c := range r.Copies {
		if all = all.with(r.Objects[c.Version]); c.Version != r.Current {
			all = all.with(c.Left)
		}
	}
	return all
}

// records are by the files' names.
type records map[string]record

// held returns the objects in any copy of any file.
func (rs records) held() (all keys) {
	for _, r := range rs {
		all = append(all, r.held()...)
	}
	return all.with(nil)
}

// takenFrom returns the objects of the files that were changed after the named one, and so have the say over them.
func (rs records) takenFrom(name string) (taken keys) {
	own := rs[name]
	for other, r := range rs {
		if r.Changed > own.Changed || r.Changed == own.Changed && other > name {
			taken = append(taken, r.Objects[r.Current]...)
		}
	}
	return taken.with(nil)
}
