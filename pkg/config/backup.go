package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"filippo.io/age"
	"github.com/robfig/cron/v3"
)

// Backup says what is backed up where. A server records it in its data dir, for `quorate etcd-snapshot`.
type Backup struct {
	Disabled bool `json:"disabled,omitempty"`
	// Name begins the names of scheduled snapshots.
	Name string `json:"name"`
	// Schedule is in cron's syntax.
	Schedule string `json:"schedule"`
	// Retention is how many scheduled rounds stay in the folder. Zero keeps all.
	Retention int    `json:"retention"`
	Dir       string `json:"dir"`
	Compress  bool   `json:"compress,omitempty"`
	// DeltaPeriod and ReconcileInterval are zero for never.
	DeltaPeriod       time.Duration `json:"deltaPeriod"`
	ReconcileInterval time.Duration `json:"reconcileInterval"`
	// Recipients are the public keys to encrypt to.
	Recipients []string `json:"recipients,omitempty"`
	// IdentityFile holds a private key that reads backups.
	IdentityFile string `json:"identityFile,omitempty"`
	S3           S3     `json:"s3"`
}

// S3 locates a bucket.
type S3 struct {
	Enabled      bool          `json:"enabled,omitempty"`
	Endpoint     string        `json:"endpoint"`
	CAFile       string        `json:"caFile,omitempty"`
	SkipVerify   bool          `json:"skipVerify,omitempty"`
	Insecure     bool          `json:"insecure,omitempty"`
	AccessKey    string        `json:"accessKey,omitempty"`
	SecretKey    string        `json:"secretKey,omitempty"`
	SessionToken string        `json:"sessionToken,omitempty"`
	Bucket       string        `json:"bucket,omitempty"`
	Lookup       string        `json:"lookup"`
	Region       string        `json:"region"`
	Folder       string        `json:"folder,omitempty"`
	Proxy        string        `json:"proxy,omitempty"`
	Timeout      time.Duration `json:"timeout"`
	Retention    int           `json:"retention"`
}

// Restore says what --cluster-reset restores.
type Restore struct {
	// Path is empty for a reset from the member's own data.
	Path string
	To   Target
}

// Target is a point in a cluster's history. The zero value is the latest.
type Target struct {
	Revision int64
	Time     time.Time
}

var backupSettings = slices.Concat(
	category("Backups",
		setting{name: "etcd-disable-snapshots", help: "take no scheduled snapshots and no deltas",
			binding: onOff(func(d *draft) *bool { return &d.Backup.Disabled })},
		setting{name: "etcd-snapshot-name", arg: "NAME", def: "etcd-snapshot", help: "how the names of snapshots begin",
			binding: one(ParseSnapshotName, func(d *draft) *string { return &d.Backup.Name })},
		setting{name: "etcd-snapshot-schedule-cron", arg: "SCHEDULE", def: "0 */12 * * *", help: "when to take full snapshots, in cron's syntax",
			binding: one(parseSchedule, func(d *draft) *string { return &d.Backup.Schedule })},
		setting{name: "etcd-snapshot-retention", arg: "COUNT", def: "5", help: "how many scheduled rounds to keep; 0 keeps all",
			binding: one(parseCount, func(d *draft) *int { return &d.Backup.Retention })},
		setting{name: "etcd-snapshot-dir", arg: "DIR", help: "folder for backups (default: server/db/snapshots in the data dir)",
			binding: filePath(func(d *draft) *string { return &d.Backup.Dir })},
		setting{name: "etcd-snapshot-compress", help: "zip full snapshots",
			binding: onOff(func(d *draft) *bool { return &d.Backup.Compress })},
		setting{name: "etcd-snapshot-delta-period", arg: "DURATION", def: "10s", help: "how often to save the changes since the last time; 0 for never",
			binding: one(parseOptionalDuration, func(d *draft) *time.Duration { return &d.Backup.DeltaPeriod })},
		setting{name: "etcd-snapshot-reconcile-interval", arg: "DURATION", def: "10m", help: "how often to check and compact the stores; 0 for never",
			binding: one(parseOptionalDuration, func(d *draft) *time.Duration { return &d.Backup.ReconcileInterval })},
		setting{name: "etcd-snapshot-encrypt-to", arg: "RECIPIENT", help: "age public key to encrypt backups to",
			binding: many(commaList, parseRecipient, func(d *draft) *[]string { return &d.Backup.Recipients })},
		setting{name: "etcd-snapshot-identity", arg: "FILE", help: "age identity that reads encrypted backups, for a restore",
			binding: filePath(func(d *draft) *string { return &d.Backup.IdentityFile })},
	),
	category("S3",
		setting{name: "etcd-s3", help: "back up to S3 as well",
			binding: onOff(func(d *draft) *bool { return &d.Backup.S3.Enabled })},
		setting{name: "etcd-s3-endpoint", arg: "HOST", def: "s3.amazonaws.com", help: "host, and port if need be, of the S3 service",
			binding: one(parseEndpoint, func(d *draft) *string { return &d.Backup.S3.Endpoint })},
		setting{name: "etcd-s3-endpoint-ca", arg: "FILE", help: "CA certificate of that service",
			binding: filePath(func(d *draft) *string { return &d.Backup.S3.CAFile })},
		setting{name: "etcd-s3-skip-ssl-verify", help: "accept any certificate from it",
			binding: onOff(func(d *draft) *bool { return &d.Backup.S3.SkipVerify })},
		setting{name: "etcd-s3-insecure", help: "use HTTP instead of HTTPS",
			binding: onOff(func(d *draft) *bool { return &d.Backup.S3.Insecure })},
		setting{name: "etcd-s3-access-key", arg: "KEY", help: "access key (default: AWS_ACCESS_KEY_ID, else the host's role)",
			binding: verbatim(func(d *draft) *string { return &d.Backup.S3.AccessKey })},
		setting{name: "etcd-s3-secret-key", arg: "KEY", help: "secret key (default: AWS_SECRET_ACCESS_KEY)",
			binding: verbatim(func(d *draft) *string { return &d.Backup.S3.SecretKey })},
		setting{name: "etcd-s3-session-token", arg: "TOKEN", help: "session token (default: AWS_SESSION_TOKEN)",
			binding: verbatim(func(d *draft) *string { return &d.Backup.S3.SessionToken })},
		setting{name: "etcd-s3-bucket", arg: "NAME", help: "bucket, which must exist",
			binding: verbatim(func(d *draft) *string { return &d.Backup.S3.Bucket })},
		setting{name: "etcd-s3-bucket-lookup-type", arg: "TYPE", def: "auto", help: "auto, dns or path",
			binding: one(parseLookup, func(d *draft) *string { return &d.Backup.S3.Lookup })},
		setting{name: "etcd-s3-region", arg: "NAME", def: "us-east-1", help: "region of the bucket",
			binding: verbatim(func(d *draft) *string { return &d.Backup.S3.Region })},
		setting{name: "etcd-s3-folder", arg: "PATH", help: "folder in the bucket",
			binding: verbatim(func(d *draft) *string { return &d.Backup.S3.Folder })},
		setting{name: "etcd-s3-proxy", arg: "URL", help: "proxy for S3 (default: that of the environment)",
			binding: one(parseProxy, func(d *draft) *string { return &d.Backup.S3.Proxy })},
		setting{name: "etcd-s3-timeout", arg: "DURATION", def: "5m", help: "longest time for one transfer",
			binding: one(parseDuration, func(d *draft) *time.Duration { return &d.Backup.S3.Timeout })},
		setting{name: "etcd-s3-retention", arg: "COUNT", help: "how many scheduled rounds to keep there (default: --etcd-snapshot-retention)",
			binding: one(parseCount, func(d *draft) *int { return &d.Backup.S3.Retention })},
	),
)

// LoadBackup returns the settings for a command that works on backups: those
// that the server recorded, or without any those of the config files and the
// environment. flags, by their names for `quorate server`, beat both.
func LoadBackup(dataDir string, recorded *Backup, flags map[string][]string, host Host) (Backup, error) {
	given := layer{}
	for name, texts := range flags {
		v := value{source: fromFlag}
		for _, text := range texts {
			v.items = append(v.items, item{text, "--" + name})
		}
		given[name] = v
	}
	d := &draft{host: host, values: given}
	if d.DataDir = dataDir; recorded != nil {
		d.Backup = *recorded
		if _, replaced := given["etcd-snapshot-encrypt-to"]; replaced {
			d.Backup.Recipients = nil
		}
	} else if ambient, err := host.ambient(backupSettings); err != nil {
		return Backup{}, err
	} else {
		d.values = strongest(ambient, given)
	}
	for _, s := range backupSettings {
		if v, ok := d.values[s.name]; ok || recorded == nil {
			if err := s.apply(d, v); err != nil {
				return Backup{}, err
			}
		}
	}
	if recorded != nil && d.values["etcd-snapshot-retention"].source == unset {
		d.values["etcd-s3-retention"] = value{source: fromFile} // as recorded, unless given
	}
	err := d.completeBackup()
	return d.Backup, err
}

func (d *draft) completeBackup() error {
	b, s3 := &d.Backup, &d.Backup.S3
	b.Dir = cmp.Or(b.Dir, d.DataDir+"/server/db/snapshots")
	if d.values["etcd-s3-retention"].source == unset {
		s3.Retention = b.Retention
	}
	if s3.AccessKey == "" && s3.SecretKey == "" {
		s3.AccessKey, s3.SecretKey = d.host.Getenv("AWS_ACCESS_KEY_ID"), d.host.Getenv("AWS_SECRET_ACCESS_KEY")
		s3.SessionToken = cmp.Or(s3.SessionToken, d.host.Getenv("AWS_SESSION_TOKEN"))
	}
	s3.Folder = strings.Trim(s3.Folder, "/")
	switch {
	case s3.Enabled && s3.Bucket == "":
		return fmt.Errorf("%s needs a bucket; give --etcd-s3-bucket", d.where("etcd-s3"))
	case s3.Enabled && (s3.AccessKey == "") != (s3.SecretKey == ""):
		return errors.New("S3 needs both --etcd-s3-access-key and --etcd-s3-secret-key, or neither to use the host's role")
	case d.Restore.Path != "" && !d.ClusterReset:
		return fmt.Errorf("%s restores only together with --cluster-reset; add that, or remove the setting", d.where("cluster-reset-restore-path"))
	case d.Restore.To != Target{} && d.Restore.Path == "":
		return fmt.Errorf("%s needs backups to restore from; give --cluster-reset-restore-path", d.where("cluster-reset-restore-to"))
	}
	return nil
}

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
		return "", errors.New("that is no age public key; give the age1... line that `age-keygen -y` prints")
	}
	return text, nil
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
