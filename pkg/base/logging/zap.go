package logging

import (
	"slices"
	"strings"

	"github.com/sirupsen/logrus"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// Zap returns a logger for etcd's server or client that feeds logrus.
//
// Its Fatal logs and then panics instead of exiting, so that an interceptor can
// keep the server up when a request trips over a member that was just removed.
func Zap(component string) *zap.Logger {
	return zap.New(zapCore{component: component}, zap.WithFatalHook(zapcore.WriteThenPanic))
}

// routine lists warnings that come with every healthy start or join, or that
// quorate reports in its own words.
var routine = []string{
	"simple token is not cryptographically signed",
	"Failed to detect schema version",
	"failed to update storage version",
	"rejecting member add request",
	"rejecting member remove request",
	"setting up serving from embedded etcd failed",
	"data-dir used by this member must be removed", // harmful advice: quorate moves that data aside by itself
	"failed to publish local member",
	"server is stopping",
	"ignored out-of-date read index response",
	"closed TCP streaming connection with remote peer", // by this member, for a new one
	"addrConn.createTransport failed to connect",
}

type zapCore struct {
	component string
	fields    []zapcore.Field
}

func (c zapCore) Enabled(level zapcore.Level) bool {
	return logrus.IsLevelEnabled(shownAt(fromZap(level)))
}

func (c zapCore) With(fields []zapcore.Field) zapcore.Core {
	return zapCore{component: c.component, fields: slices.Concat(c.fields, fields)}
}

func (c zapCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if !c.Enabled(entry.Level) {
		return checked
	}
	return checked.AddCore(entry, c)
}

func (c zapCore) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	encoder := zapcore.NewMapObjectEncoder()
	for _, field := range slices.Concat(c.fields, fields) {
		field.AddTo(encoder)
	}
	if entry.LoggerName != "" {
		encoder.AddString("logger", entry.LoggerName)
	}
	level := fromZap(entry.Level)
	if slices.ContainsFunc(routine, func(text string) bool { return strings.Contains(entry.Message, text) }) {
		level = logrus.InfoLevel
	}
	message{
		component: c.component,
		level:     level,
		kind:      withoutDigits(entry.Message),
		text:      entry.Message,
		fields:    encoder.Fields,
	}.log()
	return nil
}

func (zapCore) Sync() error { return nil }

// fromZap stops at ErrorLevel, since logrus itself panics above that.
func fromZap(level zapcore.Level) logrus.Level {
	switch {
	case level >= zapcore.ErrorLevel:
		return logrus.ErrorLevel
	case level == zapcore.WarnLevel:
		return logrus.WarnLevel
	case level == zapcore.InfoLevel:
		return logrus.InfoLevel
	default:
		return logrus.DebugLevel
	}
}

// withoutDigits makes repeats equal that differ in a term, an index or a port:
// raft, gRPC and net/http format those into the text.
func withoutDigits(text string) string {
	return strings.Map(func(r rune) rune {
		if '0' <= r && r <= '9' {
			return -1
		}
		return r
	}, text)
}
