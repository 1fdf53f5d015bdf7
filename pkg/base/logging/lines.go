package logging

import (
	"bytes"
	"encoding/json"
	"io"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"go.uber.org/zap/zapcore"
)

// maxLine is the length at which a line is cut.
const maxLine = 8 << 10

// klogHeader matches "E0102 15:04:05.000000    1234 file.go:56] ".
var klogHeader = regexp.MustCompile(`^([IWEF])\d{4} \d\d:\d\d:\d\d\.\d+ +\d+ ([^ \]]+:\d+)\] ?`)

var klogLevels = map[string]logrus.Level{
	"I": logrus.InfoLevel,
	"W": logrus.WarnLevel,
	"E": logrus.ErrorLevel,
	"F": logrus.ErrorLevel,
}

// Lines returns a writer that logs a child's output line by line. Lines from
// klog or zap keep their severity and are folded by their place in the source.
// Any other line, such as a panic or a flag error, is always shown. Close logs
// a last line that lacks its newline.
func Lines(component string) io.WriteCloser {
	return &lineWriter{component: component, began: time.Now()}
}

type lineWriter struct {
	component string
	began     time.Time

	mu   sync.Mutex
	line []byte
	cut  bool
	// head is the klog message that the next line may continue, or nil.
	head      *message
	headShown bool
}

func (w *lineWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for chunk := range bytes.Lines(p) {
		chunk, complete := bytes.CutSuffix(chunk, []byte("\n"))
		if room := maxLine - len(w.line); len(chunk) > room {
			chunk, w.cut = chunk[:room], true
		}
		w.line = append(w.line, chunk...)
		if complete {
			w.flush()
		}
	}
	return len(p), nil
}

func (w *lineWriter) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.flush()
	return nil
}

func (w *lineWriter) flush() {
	line := strings.TrimRight(string(w.line), " \t\r")
	if w.cut {
		line += " [cut]"
	}
	w.line, w.cut = w.line[:0], false
	if line != "" {
		w.log(line)
	}
}

func (w *lineWriter) log(line string) {
	if w.head != nil && continuesKlog(line) {
		if w.headShown {
			w.head.text = line
			w.head.logUnfolded()
		}
		return
	}
	w.head = nil

	m := message{component: w.component, level: logrus.WarnLevel, text: line}
	if header := klogHeader.FindStringSubmatch(line); header != nil {
		severity, source := header[1], header[2]
		m.level, m.kind, m.text = klogLevels[severity], source, line[len(header[0]):]
		m.fields = logrus.Fields{"source": source}
		if severity != "F" { // the reason for a death is never a mere repeat
			m.demoteIfExpected(time.Since(w.began))
			w.head, w.headShown = &m, m.log()
			return
		}
	} else if parsed, ok := parseZap(w.component, line); ok {
		parsed.demoteIfExpected(time.Since(w.began))
		parsed.log()
		return
	} else if harmless.MatchString(line) {
		m.level = logrus.InfoLevel
	}
	m.logUnfolded()
}

// continuesKlog recognizes the further lines of a quoted value or a request trace.
func continuesKlog(line string) bool {
	return strings.HasPrefix(line, "\t") || strings.HasPrefix(line, " >") || strings.HasPrefix(line, "Trace[")
}

// parseZap reads the JSON that the API server's etcd client writes, past klog,
// for every request that fails.
func parseZap(component, line string) (message, bool) {
	var fields logrus.Fields
	if !strings.HasPrefix(line, "{") || json.Unmarshal([]byte(line), &fields) != nil {
		return message{}, false
	}
	name, _ := fields["level"].(string)
	text, _ := fields["msg"].(string)
	level, err := zapcore.ParseLevel(name)
	if err != nil || name == "" || text == "" {
		return message{}, false
	}
	for _, key := range []string{"level", "msg", "ts"} {
		delete(fields, key)
	}
	return message{component: component, level: fromZap(level), kind: withoutDigits(text), text: text, fields: fields}, true
}
