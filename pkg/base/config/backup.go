package config

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"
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
	// DeltaPeriod, ReconcileInterval and DrillInterval are zero for never.
	DeltaPeriod       time.Duration `json:"deltaPeriod"`
	ReconcileInterval time.Duration `json:"reconcileInterval"`
	DrillInterval     time.Duration `json:"drillInterval,omitempty"`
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
	// Warning names the settings that have no effect, if some were given and --etcd-s3 was left out.
	Warning string `json:"-"`
}

// Restore says what --cluster-reset restores.
type Restore struct {
	// Path is empty for a reset from the member's own data.
	Path string
	To   Target
	// ToText is To as it was given. Unlike To, it is the same each time that "10m" is read.
	ToText string
	// Copy asks for a separate cluster, which may run beside its source.
	Copy bool
	// AcceptLoss goes ahead although a server or a store has newer data or keys.
	AcceptLoss bool
}

func setRestoreTarget(d *draft, text string) (err error) {
	d.Restore.ToText = text
	d.Restore.To, err = ParseTarget(text, time.Now())
	return err
}

// Target is a point in a cluster's history. The zero value is the latest.
type Target struct {
	Revision int64
	Time     time.Time
}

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

// unusedS3 is silent about `etcd-s3: false`, which is how the settings are kept for later.
func (d *draft) unusedS3() string {
	if d.Backup.S3.Enabled || d.values["etcd-s3"].source != unset {
		return ""
	}
	var given []string
	for _, s := range backupSettings {
		if strings.HasPrefix(s.name, "etcd-s3-") && len(s.split(d.values[s.name].items)) > 0 {
			given = append(given, "--"+s.name)
		}
	}
	if len(given) == 0 {
		return ""
	}
	return fmt.Sprintf("S3 is off, so these settings have no effect: %s; add --etcd-s3, or remove them", strings.Join(given, ", "))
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
	s3.Folder, s3.Warning = strings.Trim(s3.Folder, "/"), d.unusedS3()
	switch {
	case !canEncryptTogether(b.Recipients):
		return fmt.Errorf("%s: age cannot encrypt to post-quantum (age1pq1...) and other keys together; give keys of one kind", d.where("etcd-snapshot-encrypt-to"))
	case s3.Enabled && s3.Bucket == "":
		return fmt.Errorf("%s needs a bucket; give --etcd-s3-bucket", d.where("etcd-s3"))
	case s3.Enabled && (s3.AccessKey == "") != (s3.SecretKey == ""):
		return errors.New("S3 needs both --etcd-s3-access-key and --etcd-s3-secret-key, or neither to use the host's role")
	case d.Restore.Path != "" && !d.ClusterReset:
		return fmt.Errorf("%s restores only together with --cluster-reset; add that, or remove the setting", d.where("cluster-reset-restore-path"))
	case d.Restore.Copy && !d.ClusterReset:
		return fmt.Errorf("%s makes a copy only together with --cluster-reset; to start the copy, remove the setting", d.where("cluster-reset-copy"))
	case d.Restore.AcceptLoss && !d.ClusterReset:
		return fmt.Errorf("%s is for one run of --cluster-reset; to start the server, remove the setting", d.where("cluster-reset-accept-loss"))
	case d.Restore.To != Target{} && d.Restore.Path == "":
		return fmt.Errorf("%s needs backups to restore from; give --cluster-reset-restore-path", d.where("cluster-reset-restore-to"))
	}
	return nil
}
