package history

import (
	"crypto/sha256"
	"encoding/json"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/kube/objects"
)

// A Verb says what a change did to an object.
type Verb string

// The verbs.
const (
	Created Verb = "created"
	Updated Verb = "updated"
	Deleted Verb = "deleted"
)

const (
	noteBegan      = "deletion began"
	noteUnfinished = "still terminating"
	noteStatus     = "status only"
	noteInGap      = "in the gap"
	noteUnreadable = "unreadable"
)

// An Entry is one change to one object.
type Entry struct {
	backup.Point
	// Earlier is set if the change may have been made long before its Time.
	Earlier   bool   `json:"earlier,omitempty"`
	Verb      Verb   `json:"verb"`
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	// Manager is the field manager that made the change, if the object says.
	Manager string      `json:"manager,omitempty"`
	Note    string      `json:"note,omitempty"`
	Ref     objects.Ref `json:"-"`
}

// A version is one value of an object. It is decoded only if it has to be compared, and then only a summary is kept.
type version struct {
	value []byte

	readable, terminating bool
	uid                   types.UID
	content               [sha256.Size]byte
	managers              []metav1.ManagedFieldsEntry
}

func (v *version) summarize(d objects.Decoder, r objects.Ref) {
	if v == nil || v.value == nil {
		return
	}
	o, err := d.Decode(r, v.value)
	if v.value = nil; err != nil {
		return
	}
	v.readable, v.terminating, v.uid, v.managers = true, o.GetDeletionTimestamp() != nil, o.GetUID(), o.GetManagedFields()
	for i := range v.managers {
		v.managers[i].FieldsV1 = nil
	}
	content, _ := json.Marshal(objects.Content(o).Object) // it came from JSON's types
	v.content = sha256.Sum256(content)
}

// describe says what a write did. old is nil if the object did not exist. A gap may hold both a deletion and a creation.
func describe(d objects.Decoder, w write, old, now *version) []Entry {
	e := Entry{Point: w.at, Earlier: w.inGap || w.late, Verb: Updated, Resource: w.Resource.String(), Namespace: w.Namespace, Name: w.Name, Ref: w.Ref}
	if w.inGap {
		e.Note = noteInGap
	}
	deletion := e
	if deletion.Verb = Deleted; w.value == nil {
		return []Entry{deletion}
	}
	old.summarize(d, w.Ref)
	now.summarize(d, w.Ref)
	if old == nil {
		e.Verb, old = Created, &version{}
	}
	switch {
	case !now.readable:
		e.Note = noteUnreadable
	case old.readable && old.uid != now.uid:
		e.Verb = Created
		return []Entry{deletion, e}
	case now.terminating && !old.terminating:
		e.Note = noteBegan
		return []Entry{e}
	case old.content == now.content:
		e.Note = noteStatus
	}
	if !w.inGap {
		e.Manager = manager(old.managers, now.managers, w.at.Time)
	}
	return []Entry{e}
}

// manager names the field manager that made a change, or nobody if that is in doubt.
// Its entry is new or has a new time. Times are whole seconds, so a second change in a row may leave it as it was.
func manager(old, now []metav1.ManagedFieldsEntry, at time.Time) string {
	var changed, recent []string
	for _, m := range now {
		if !slices.ContainsFunc(old, func(o metav1.ManagedFieldsEntry) bool {
			return o.Manager == m.Manager && o.Operation == m.Operation && o.Subresource == m.Subresource && o.Time.Equal(m.Time)
		}) {
			changed = append(changed, m.Manager)
		} else if m.Time != nil && at.Sub(m.Time.Time).Abs() < 1500*time.Millisecond {
			recent = append(recent, m.Manager)
		}
	}
	if len(changed) == 0 {
		changed = recent
	}
	if changed = slices.Compact(changed); len(changed) != 1 {
		return ""
	}
	return changed[0]
}
