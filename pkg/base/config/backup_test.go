package config

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestS3SettingsWithoutS3AreWarnedOf(t *testing.T) {
	given := input{args: "--etcd-s3-bucket b", yaml: "etcd-s3-secret-key: hunter2"}
	require.Equal(t, "S3 is off, so these settings have no effect: --etcd-s3-secret-key, --etcd-s3-bucket; add --etcd-s3, or remove them",
		given.mustLoad(t).Backup.S3.Warning)
	for _, args := range []string{"", "--etcd-s3 --etcd-s3-bucket b", "--etcd-s3=false --etcd-s3-bucket b", "--etcd-s3-bucket="} {
		require.Empty(t, input{args: args}.mustLoad(t).Backup.S3.Warning, args)
	}
	command, err := LoadBackup("/data", &Backup{}, nil, input{}.setUp(t))
	require.NoError(t, err)
	require.Empty(t, command.S3.Warning)
}
