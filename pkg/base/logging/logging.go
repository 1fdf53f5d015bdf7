// Package logging gives a server one log, written through logrus.
//
// Code that is not quorate's (etcd, client-go, gRPC, the children) is foreign.
// Its informational messages show only with --debug or -v, and a message that
// repeats shows about once a minute, with a count of those left out. So an
// outage makes the log longer by a few lines, and quorate's own stay readable.
package logging

import (
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"github.com/sirupsen/logrus"
	"go.uber.org/zap"
	"go.uber.org/zap/zapgrpc"
	"google.golang.org/grpc/grpclog"
	"gopkg.in/natefinch/lumberjack.v2"
	"k8s.io/klog/v2"

	"quorate.dev/quorate/pkg/base/config"
)

// A log file is rotated at this size, and this many old ones stay.
const (
	fileMegabytes = 50
	fileBackups   = 3
)

// Setup configures logrus and routes klog, grpclog and the standard log into it.
// Call it before any of them is in use. Closing the result closes the log file,
// if any, and sends later messages to standard error. The warnings are those
// about the settings, which were read before there was a log.
func Setup(cfg config.Log, warnings ...string) (io.Closer, error) {
	if err := routeKlog(cfg); err != nil {
		return nil, err
	}
	// The standard log has no severities; net/http uses it for failures.
	if _, err := zap.RedirectStdLogAt(Zap("go"), zap.WarnLevel); err != nil {
		return nil, fmt.Errorf("routing the standard log: %w", err)
	}
	grpclog.SetLoggerV2(zapgrpc.NewLogger(Zap("grpc")))

	logrus.SetFormatter(&logrus.TextFormatter{FullTimestamp: true, TimestampFormat: "2006-01-02T15:04:05.000Z07:00"})
	logrus.SetLevel(logrus.InfoLevel)
	if cfg.Debug {
		logrus.SetLevel(logrus.DebugLevel)
	}
	verbose.Store(cfg.Debug || cfg.Verbosity > 0 || cfg.VModule != "")
	output, err := setOutput(cfg)
	if err != nil {
		return nil, err
	}
	for _, warning := range warnings {
		logrus.Warn(warning)
	}
	return output, nil
}

func routeKlog(cfg config.Log) error {
	flags := flag.NewFlagSet("klog", flag.ContinueOnError)
	klog.InitFlags(flags)
	for name, value := range map[string]string{
		"v":               strconv.Itoa(cfg.Verbosity),
		"vmodule":         cfg.VModule,
		"logtostderr":     "false",
		"stderrthreshold": "FATAL",
	} {
		if err := flags.Set(name, value); err != nil {
			return fmt.Errorf("--%s %q: %w", name, value, err)
		}
	}
	// klog copies each message to every lower severity, so INFO has each once.
	klog.SetOutput(io.Discard)
	klog.SetOutputBySeverity("INFO", Lines("client-go"))
	return nil
}

func setOutput(cfg config.Log) (io.Closer, error) {
	if cfg.File == "" {
		logrus.SetOutput(stderr())
		return output{}, nil
	}
	// lumberjack would find out only at the first message, with nowhere to say so.
	if err := touch(cfg.File); err != nil {
		return nil, fmt.Errorf("cannot write the log: %w; give --log a writable file", err)
	}
	file := &lumberjack.Logger{Filename: cfg.File, MaxSize: fileMegabytes, MaxBackups: fileBackups}
	if cfg.AlsoStderr {
		logrus.SetOutput(io.MultiWriter(file, stderr()))
	} else {
		logrus.SetOutput(file)
	}
	return output{file}, nil
}

func touch(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	return f.Close()
}

// output closes the log file, which is nil if there is none.
type output struct{ file io.Closer }

func (o output) Close() error {
	if o.file == nil {
		return nil
	}
	logrus.SetOutput(stderr())
	return o.file.Close()
}
