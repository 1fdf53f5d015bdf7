package process

import (
	"strings"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/sirupsen/logrus"
)

// NotifyReady tells the init system that the process is up.
func NotifyReady() { notify(daemon.SdNotifyReady) }

// NotifyStopping tells it that the process has begun to stop.
func NotifyStopping() { notify(daemon.SdNotifyStopping) }

// NotifyStatus sets the status text. It keeps to one line: another would be another command.
func NotifyStatus(text string) { notify("STATUS=" + strings.Join(strings.Fields(text), " ")) }

func notify(message string) {
	if _, err := daemon.SdNotify(false, message); err != nil {
		logrus.Debugf("Cannot notify the init system: %v", err)
	}
}
