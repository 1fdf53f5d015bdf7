package logging

import (
	"fmt"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
)

// Once keeps a retry loop from repeating itself: it logs a text only if it
// differs from the last one, or a minute has passed. The zero value is ready,
// and safe for concurrent use.
type Once struct {
	mu    sync.Mutex
	text  string
	shown time.Time
}

// Infof logs at info level, unless the text is a repeat.
func (o *Once) Infof(format string, args ...any) {
	o.log(logrus.InfoLevel, fmt.Sprintf(format, args...))
}

// Warnf logs at warning level, unless the text is a repeat.
func (o *Once) Warnf(format string, args ...any) {
	o.log(logrus.WarnLevel, fmt.Sprintf(format, args...))
}

// Reset forgets the last text. Call it on success, so that the next failure shows at once.
func (o *Once) Reset() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.text, o.shown = "", time.Time{}
}

func (o *Once) log(level logrus.Level, text string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if text == o.text && time.Since(o.shown) < foldWindow {
		return
	}
	o.text, o.shown = text, time.Now()
	logrus.StandardLogger().Log(level, text)
}
