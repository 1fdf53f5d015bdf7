package config

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"

	utilnet "k8s.io/apimachinery/pkg/util/net"

	"quorate.dev/quorate/pkg/base/linkaddr"
)

const (
	defaultConfigFile = "/etc/quorate/config.yaml"
	defaultKubeconfig = "/etc/quorate/quorate.yaml"
	rootDataDir       = "/var/lib/quorate"
)

// Host is what loading needs to know about the machine, apart from its files.
type Host struct {
	// Root is whether the process runs as root.
	Root bool
	// Home is the user's home directory, or empty.
	Home string
	// ConfigFile is read when no setting names another. It need not exist.
	ConfigFile string

	Getenv   func(name string) string
	Hostname func() (string, error)
	// DefaultIP returns the address of the interface that has the default route.
	DefaultIP func() (netip.Addr, error)
	// GroupID looks up a group by its name.
	GroupID func(name string) (int, error)
}

// ThisHost describes the machine that the process runs on.
func ThisHost() Host {
	return Host{
		Root:       os.Geteuid() == 0,
		Home:       homeDir(),
		ConfigFile: defaultConfigFile,
		Getenv:     os.Getenv,
		Hostname:   os.Hostname,
		DefaultIP:  defaultRouteIP,
		GroupID:    groupID,
	}
}

func homeDir() string {
	if home, err := os.UserHomeDir(); err == nil {
		return home
	}
	// Init systems often leave HOME unset.
	if u, err := user.Current(); err == nil {
		return u.HomeDir
	}
	return ""
}

func defaultRouteIP() (netip.Addr, error) {
	ip, err := utilnet.ChooseHostInterface()
	if err != nil {
		return netip.Addr{}, err
	}
	addr, err := netip.ParseAddr(ip.String())
	return linkaddr.Own(addr), err // not an --api-vip that a killed server has left for a second
}

func groupID(name string) (int, error) {
	g, err := user.LookupGroup(name)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(g.Gid)
}

func (h Host) defaultDataDir() string {
	switch {
	case h.Root:
		return rootDataDir
	case h.Home == "":
		return ""
	}
	return filepath.Join(h.Home, ".quorate")
}

// absolute also expands ~, which no shell does in a file or after --flag=.
func (h Host) absolute(path string) (string, error) {
	if path == "~" || strings.HasPrefix(path, "~/") {
		if h.Home == "" {
			return "", errors.New("this user has no home directory for ~ to stand for; give an absolute path")
		}
		path = h.Home + path[1:]
	}
	abs, err := filepath.Abs(path)
	if err != nil {
		return "", fmt.Errorf("cannot resolve %s: %w; give an absolute path", quote(path), err)
	}
	return abs, nil
}
