package config

import (
	"errors"
	"fmt"
	"io"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"filippo.io/age"
	"github.com/robfig/cron/v3"
)

// ParseTarget reads a revision, an RFC 3339 time, or a duration before now.
func ParseTarget(text string, now time.Time) (Target, error) {
	if revision, err := strconv.ParseInt(text, 10, 64); err == nil && revision > 0 {
		return Target{Revision: revision}, nil
	}
	if ago, err := time.ParseDuration(text); err == nil && ago > 0 {
		return Target{Time: now.Add(-ago)}, nil
	}
	if at, err := time.Parse(time.RFC3339, strings.Replace(strings.ToUpper(text), " ", "T", 1)); err == nil {
		return Target{Time: at}, nil
	}
	return Target{}, fmt.Errorf("%s is no point in time; give a revision, a time with its zone such as 2006-01-02T15:04:05Z, or 10m for ten minutes ago", quote(text))
}

// String describes the target to an operator.
func (t Target) String() string {
	switch {
	case t.Revision != 0:
		return fmt.Sprint("revision ", t.Revision)
	case !t.Time.IsZero():
		return t.Time.UTC().Format(time.RFC3339Nano)
	}
	return "the latest state"
}

var snapshotName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)

// ParseSnapshotName checks the beginning of a snapshot's file name.
func ParseSnapshotName(text string) (string, error) {
	if !snapshotName.MatchString(text) {
		return "", fmt.Errorf("%s cannot begin a file name; give up to 64 letters, digits, dots, dashes and underscores", quote(text))
	}
	return text, nil
}

func parseSchedule(text string) (string, error) {
	// The library panics on a zone with nothing after it.
	if strings.Contains(text, "TZ=") && !strings.Contains(text, " ") {
		return "", fmt.Errorf("%s is only a time zone; add five fields, such as \"0 */12 * * *\"", quote(text))
	}
	schedule, err := cron.ParseStandard(text)
	if err == nil && schedule.Next(time.Now()).IsZero() {
		err = errors.New("that day never comes")
	}
	if err != nil {
		return "", fmt.Errorf("%s is no schedule (%w); give five fields, such as \"0 */12 * * *\", or \"@every 6h\"", quote(text), err)
	}
	return text, nil
}

func parseCount(text string) (int, error) {
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, fmt.Errorf("%s is no count; give a whole number, 0 or more", quote(text))
	}
	return int(n), nil
}

func parseOptionalDuration(text string) (time.Duration, error) {
	if d, err := time.ParseDuration(text); err == nil && d == 0 {
		return 0, nil
	}
	return parseDuration(text)
}

// parseRecipient never repeats the text, which may be the private key.
func parseRecipient(text string) (string, error) {
	if _, err := age.ParseRecipients(strings.NewReader(text)); err != nil {
		return "", errors.New("that is no age public key, and SSH keys are not supported; give the age1... line that `age-keygen -y` prints")
	}
	return text, nil
}

// canEncryptTogether tries it, as age finds out only then.
func canEncryptTogether(keys []string) bool {
	if len(keys) == 0 {
		return true
	}
	recipients, err := age.ParseRecipients(strings.NewReader(strings.Join(keys, "\n")))
	if err == nil {
		_, err = age.Encrypt(io.Discard, recipients...)
	}
	return err == nil
}

func parseEndpoint(text string) (string, error) {
	host := strings.TrimSuffix(strings.TrimPrefix(text, "https://"), "/")
	if u, err := url.Parse("https://" + host); err != nil || u.Host != host {
		return "", errors.New("that is no S3 endpoint; give HOST or HOST:PORT, and --etcd-s3-insecure for plain HTTP")
	}
	return host, nil
}

func parseLookup(text string) (string, error) {
	if text = strings.ToLower(text); !slices.Contains([]string{"auto", "dns", "path"}, text) {
		return "", fmt.Errorf("%s is no lookup type; give auto, dns or path", quote(text))
	}
	return text, nil
}

func parseProxy(text string) (string, error) {
	if u, err := url.Parse(text); err != nil || u.Host == "" {
		return "", errors.New("that is no proxy; give a URL such as http://HOST:PORT")
	}
	return text, nil
}
