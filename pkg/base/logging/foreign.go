package logging

import (
	"fmt"
	"hash/maphash"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
)

const (
	// foldWindow is how long a message keeps its repeats out of the log.
	foldWindow = time.Minute
	// foldCapacity bounds the number of messages remembered.
	foldCapacity = 4096
)

var (
	// verbose is set by --debug or -v.
	verbose atomic.Bool
	// repeats is shared, so that folding outlasts a restart of a child or a client.
	repeats = newFolder()
)

// A message is one entry of a foreign log.
type message struct {
	component string
	level     logrus.Level
	// kind is equal for messages that count as repeats of each other.
	kind   string
	text   string
	fields logrus.Fields
}

// shownAt returns the level at which foreign messages of a level are logged.
func shownAt(level logrus.Level) logrus.Level {
	if level == logrus.InfoLevel && !verbose.Load() {
		return logrus.DebugLevel
	}
	return level
}

// log writes m unless its level is off or it is a repeat, and reports whether it did.
func (m message) log() bool {
	if !logrus.IsLevelEnabled(shownAt(m.level)) {
		return false
	}
	key := foldKey{component: m.component, level: m.level, kind: m.kind}
	if verbose.Load() && m.level != logrus.DebugLevel {
		// Whoever asked for detail loses only exact repeats. Debug messages stay
		// folded, as etcd writes one for each request.
		key.kind = fmt.Sprint(m.kind, m.text, m.fields)
	}
	omitted, show := repeats.admit(key, time.Now())
	if !show {
		return false
	}
	entry := m.entry()
	if omitted > 0 {
		entry = entry.WithField("repeats-omitted", omitted)
	}
	entry.Log(shownAt(m.level), m.text)
	return true
}

// logUnfolded writes m even if it is a repeat.
func (m message) logUnfolded() { m.entry().Log(shownAt(m.level), m.text) }

func (m message) entry() *logrus.Entry {
	return logrus.WithFields(m.fields).WithField("component", m.component)
}

type foldKey struct {
	component string
	level     logrus.Level
	kind      string
}

type fold struct {
	shown   time.Time
	omitted int
}

// A folder counts repeats. It keeps hashes, so long messages cost no memory.
type folder struct {
	seed  maphash.Seed
	mu    sync.Mutex
	folds map[uint64]*fold
}

func newFolder() *folder {
	return &folder{seed: maphash.MakeSeed(), folds: map[uint64]*fold{}}
}

// admit reports whether to show a message, and how many like it were left out before.
func (f *folder) admit(key foldKey, now time.Time) (omitted int, show bool) {
	hash := maphash.Comparable(f.seed, key)
	f.mu.Lock()
	defer f.mu.Unlock()
	last, known := f.folds[hash]
	if !known {
		f.makeRoom(now)
		f.folds[hash] = &fold{shown: now}
		return 0, true
	}
	if now.Sub(last.shown) < foldWindow {
		last.omitted++
		return 0, false
	}
	omitted = last.omitted
	*last = fold{shown: now}
	return omitted, true
}

// makeRoom forgets all but the messages that are repeating now, and those too
// if they are many. Forgetting costs one extra line; it never hides a message.
func (f *folder) makeRoom(now time.Time) {
	if len(f.folds) < foldCapacity {
		return
	}
	maps.DeleteFunc(f.folds, func(_ uint64, last *fold) bool {
		return last.omitted == 0 || now.Sub(last.shown) >= foldWindow
	})
	if len(f.folds) > foldCapacity/2 {
		clear(f.folds)
	}
}
