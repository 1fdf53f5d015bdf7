package config

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/distribution/reference"
	"k8s.io/apimachinery/pkg/util/validation"
)

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "t", "yes", "y", "on", "1":
		return true, nil
	case "false", "f", "no", "n", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%s is neither true nor false; give one of those", quote(text))
}

func parsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("%s is not a port; give a number from 1 to 65535", quote(text))
	}
	return uint16(port), nil
}

// parseOptionalPort also takes 0, which is how K3s spells the default.
func parseOptionalPort(text string) (uint16, error) {
	if text == "0" {
		return 0, nil
	}
	return parsePort(text)
}

func parsePortRange(text string) (string, error) {
	from, to, _ := strings.Cut(text, "-")
	low, lowErr := parsePort(strings.TrimSpace(from))
	high, highErr := parsePort(strings.TrimSpace(to))
	if lowErr != nil || highErr != nil || low > high {
		return "", fmt.Errorf("%s is not a range of ports; write LOW-HIGH, as in 30000-32767", quote(text))
	}
	return fmt.Sprintf("%d-%d", low, high), nil
}

// forever is what any longer duration counts as, so that a sum of two cannot overflow.
const forever = 100 * 365 * 24 * time.Hour

func parseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil || d <= 0 {
		return 0, fmt.Errorf("%s is not a length of time; give a number above zero with a unit, as in 10s or 5m", quote(text))
	}
	return min(d, forever), nil
}

func parseFlannel(text string) (FlannelBackend, error) {
	if b := FlannelBackend(text); b == FlannelVXLAN || b == FlannelHostGW || b == FlannelNone {
		return b, nil
	}
	return "", fmt.Errorf("quorate has no backend %s; give vxlan or host-gw, or none and deploy your own network plugin", quote(text))
}

func parseSnapshotter(text string) (string, error) {
	if text != "overlayfs" && text != "native" {
		return "", fmt.Errorf("quorate has no snapshotter %s; give overlayfs or native, or %s", quote(text), ownRuntime)
	}
	return text, nil
}

func parseImage(text string) (string, error) {
	image, err := reference.ParseDockerRef(text)
	if err != nil {
		return "", fmt.Errorf("%s is not an image; write REGISTRY/NAME:TAG, in lower case", quote(text))
	}
	return image.String(), nil
}

func parseSocket(text string) (string, error) {
	path := strings.TrimPrefix(text, "unix://")
	if !strings.HasPrefix(path, "/") {
		return "", fmt.Errorf("%s is not a socket; write unix:///run/containerd/containerd.sock or the like", quote(text))
	}
	return path, nil
}

func parseVerbosity(text string) (int, error) {
	level, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, fmt.Errorf("%s is not a log level; give a number from 0 up", quote(text))
	}
	return int(level), nil
}

var vmodule = regexp.MustCompile(`^([^=,]+=\d+(,|$))+$`)

func parseVModule(text string) (string, error) {
	if !vmodule.MatchString(text) {
		return "", fmt.Errorf("%s is not a list of log levels; write PATTERN=LEVEL, with commas between", quote(text))
	}
	return text, nil
}

// parseMode always reads octal, as chmod does.
func parseMode(text string) (fs.FileMode, error) {
	mode, err := strconv.ParseUint(strings.TrimPrefix(text, "0o"), 8, 9)
	if err != nil {
		return 0, fmt.Errorf("%s is not a file mode; give octal permissions, as in 0644", quote(text))
	}
	// Tools that rewrite YAML turn 0644 into 420, which in octal lets the group write.
	if mode&0o400 == 0 || mode == 0o420 {
		return 0, fmt.Errorf(`%s is not a usable mode, and may be a decimal number; give octal permissions in quotes, as in "0644"`, quote(text))
	}
	return fs.FileMode(mode), nil
}

func parseIP(text string) (netip.Addr, error) {
	ip, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"))
	if err != nil || ip.Zone() != "" {
		return netip.Addr{}, fmt.Errorf("%s is not an IP address; give one without a port, mask or zone, as in 192.0.2.1", quote(text))
	}
	return ip.Unmap(), nil
}

// parseHostIP takes only an address that others could connect to.
func parseHostIP(text string) (netip.Addr, error) {
	ip, err := parseIP(text)
	if err == nil && (ip.IsUnspecified() || ip.IsMulticast()) {
		return netip.Addr{}, fmt.Errorf("%s is not the address of one host; give a unicast address", ip)
	}
	return ip, err
}

func parseCIDR(text string) (netip.Prefix, error) {
	cidr, err := netip.ParsePrefix(text)
	if err != nil || cidr.Addr().Is4In6() {
		return netip.Prefix{}, fmt.Errorf("%s is not an address range; write ADDRESS/BITS, as in 10.42.0.0/16", quote(text))
	}
	return cidr.Masked(), nil
}

func parseDNSName(text string) (string, error) {
	name := strings.TrimSuffix(strings.ToLower(text), ".")
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return "", fmt.Errorf("%s is not a DNS name; use at most 253 letters, digits, hyphens and dots, with a letter or digit at each end", quote(text))
	}
	return name, nil
}

func parseSAN(text string) (string, error) {
	if ip, err := parseIP(text); err == nil {
		return ip.String(), nil
	}
	// Container names often have underscores, and certificates can hold them.
	if _, err := parseDNSName(strings.ReplaceAll(strings.TrimPrefix(text, "*."), "_", "a")); err != nil {
		return "", fmt.Errorf("%s is neither a DNS name nor an IP address; give one without a scheme or port", quote(text))
	}
	return strings.TrimSuffix(strings.ToLower(text), "."), nil
}

// setReleaseSource never repeats the text, which may hold a password.
func setReleaseSource(d *draft, text string) (err error) {
	if !strings.Contains(text, "://") {
		d.ReleaseSource, err = d.host.absolute(text)
		return err
	}
	if u, err := url.Parse(text); err != nil || u.Scheme != "https" || u.Host == "" {
		return errors.New("releases come from a folder or over HTTPS only; give a path, or https://HOST/PATH")
	}
	d.ReleaseSource = text
	return nil
}
