package history

import (
	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/kube/objects"
)

// scopeOf bounds the keys that a query's Matcher, which has seen no CRD yet, can come to match or need.
// It adds some folders to those.
func scopeOf(q objects.Query, m *objects.Matcher, folders ...string) backup.Scope {
	kinds, _ := m.Kinds() // none for a custom kind
	switch crds := objects.Prefix(objects.CRDs); {
	case q.Name != "" && m.Needs([]byte(crds)):
		return backup.Scope{Names: []string{q.Name}, Folders: append(folders, crds)}
	case q.Name != "":
		return backup.Scope{Names: []string{q.Name}, Folders: folders}
	case len(kinds) == 1:
		return backup.Scope{Folders: append(folders, objects.Prefix(kinds[0].GroupResource))}
	}
	return backup.Scope{}
}
