package config

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	// k3sJoinPort is where K3s takes joins, and so what its users type.
	k3sJoinPort = 6443
	joinPort    = 9345
)

func setJoinURL(d *draft, text string) (err error) {
	d.JoinURL, d.JoinNote, err = ParseServerURL(text)
	return err
}

// ParseServerURL returns the URL of a server API, with a note if that differs from
// what was typed. It never repeats the text in an error, since it may hold a password.
func ParseServerURL(text string) (serverURL, note string, err error) {
	u, err := url.Parse(text)
	switch {
	case !strings.HasPrefix(strings.ToLower(text), "https://"):
		return "", "", errors.New("the URL must start with https://; write https://HOST:9345")
	case err != nil || u.Hostname() == "" || strings.Count(u.Host, ":") > 1 && u.Host[0] != '[':
		return "", "", errors.New("this is not a URL; write https://HOST:9345, with an IPv6 address in brackets")
	case u.User != nil:
		return "", "", errors.New("the URL holds credentials; write https://HOST:9345 and give them with --token")
	case strings.Trim(u.Path, "/") != "" || u.RawQuery != "" || u.Fragment != "":
		return "", "", errors.New("the URL has a path or query; write only https://HOST:9345")
	}
	port := uint16(joinPort)
	if u.Port() != "" {
		if port, err = parsePort(u.Port()); err != nil {
			return "", "", err
		}
	}
	switch {
	case port == k3sJoinPort:
		port = joinPort
		note = fmt.Sprintf("--server names port %d, the Kubernetes API, which is taken to mean the server API on port %d", k3sJoinPort, joinPort)
	case u.Port() == "":
		note = fmt.Sprintf("--server names no port, which is taken to mean the server API on port %d", joinPort)
	}
	return "https://" + net.JoinHostPort(strings.ToLower(u.Hostname()), strconv.Itoa(int(port))), note, nil
}

func validPair(key, value string) bool {
	return len(validation.IsQualifiedName(key)) == 0 && len(validation.IsValidLabelValue(value)) == 0
}

func addLabel(d *draft, text string) error {
	key, value, _ := strings.Cut(text, "=")
	if !validPair(key, value) {
		return fmt.Errorf("%s is not a label; write [DOMAIN/]KEY=VALUE, each of at most 63 letters, digits and inner dashes, underscores and dots", quote(text))
	}
	if d.Labels == nil {
		d.Labels = map[string]string{}
	}
	d.Labels[key] = value
	return nil
}

func addTaint(d *draft, text string) error {
	pair, effect, _ := strings.Cut(text, ":")
	key, value, _ := strings.Cut(pair, "=")
	if !validPair(key, value) || !slices.Contains([]string{"NoSchedule", "PreferNoSchedule", "NoExecute"}, effect) {
		return fmt.Errorf("%s is not a taint; write KEY[=VALUE]:EFFECT, with NoSchedule, PreferNoSchedule or NoExecute", quote(text))
	}
	// A Node may have one taint per key and effect.
	d.Taints = slices.DeleteFunc(d.Taints, func(t Taint) bool { return t.Key == key && t.Effect == effect })
	d.Taints = append(d.Taints, Taint{key, value, effect})
	return nil
}

// completeNode fills in the parts of [Node] that come from the host.
func (d *draft) completeNode() error {
	var problems Problems
	problems.Add(d.completeDataDir(), d.completeToken("token", &d.Token, d.tokenFile), d.completeName(), d.completeIPs(),
		d.checkOnePerFamily("node-ip", d.IPs), d.checkOnePerFamily("node-external-ip", d.ExternalIPs), d.checkRuntime())
	return problems.Err()
}

func (d *draft) completeName() error {
	if d.Name != "" || d.refused("node-name") {
		return nil
	}
	hostname, err := d.host.Hostname()
	if err != nil {
		return fmt.Errorf("cannot read the host name: %w; set --node-name", err)
	}
	if d.Name, err = parseDNSName(strings.TrimSpace(hostname)); err != nil {
		return fmt.Errorf("the host name %q is not a DNS name, so it cannot name a Node; set --node-name", hostname)
	}
	return nil
}

func (d *draft) completeIPs() error {
	if len(d.IPs) > 0 || d.refused("node-ip") {
		return nil
	}
	ip, err := d.host.DefaultIP()
	if err != nil {
		return fmt.Errorf("cannot choose a node IP from the default route: %w; set --node-ip", err)
	}
	d.IPs = []netip.Addr{ip}
	return nil
}

// checkRuntime refuses settings for quorate's containerd on a host that does not run it.
func (d *draft) checkRuntime() error {
	if r := d.Runtime; r.Endpoint != "" && r.Snapshotter+r.PauseImage+r.DefaultRuntime != "" {
		return fmt.Errorf("%s: --snapshotter, --pause-image and --default-runtime do not reach the host's runtime; set them in its own config",
			d.where("container-runtime-endpoint"))
	}
	return nil
}

func (d *draft) completeDataDir() (err error) {
	if d.DataDir != "" {
		return nil
	}
	if d.host.defaultDataDir() == "" {
		return errors.New("this user has no home directory for the default data dir; set --data-dir")
	}
	d.DataDir, err = d.host.absolute(d.host.defaultDataDir())
	return err
}

// completeToken settles a token and its file as one setting: the stronger source wins.
func (d *draft) completeToken(name string, token *string, file string) error {
	fileName := name + "-file"
	direct, indirect := d.values[name].source, d.values[fileName].source
	if file == "" || *token != "" && direct > indirect {
		return nil
	}
	text, err := readToken(file)
	if err != nil {
		return fmt.Errorf("%s: %w", d.where(fileName), err)
	}
	if *token != "" && direct == indirect && *token != text {
		return fmt.Errorf("%s and %s give different tokens; remove one", d.where(name), d.where(fileName))
	}
	*token = text
	return nil
}

func (d *draft) checkOnePerFamily(name string, ips []netip.Addr) error {
	if len(ips) > 2 || len(ips) == 2 && ips[0].Is4() == ips[1].Is4() {
		return fmt.Errorf("%s: several values are of one IP family; give one, or one IPv4 and one IPv6", d.where(name))
	}
	return nil
}
