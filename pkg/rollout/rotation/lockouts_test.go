package rotation

import (
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/pkg/pki"
)

func TestATokenFromTheOldKeyIsLockedOut(t *testing.T) {
	secret := func(name string) (corev1.Secret, []byte) {
		keyPEM, key, err := pki.NewKey()
		require.NoError(t, err)
		text, err := jwt.New(jwt.SigningMethodES256).SignedString(key)
		require.NoError(t, err)
		return corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: "ci", Name: name}, Data: map[string][]byte{corev1.ServiceAccountTokenKey: []byte(text)},
		}, keyPEM
	}
	old, _ := secret("old")
	present, keyPEM := secret("present")
	names, err := notSignedBy(keyPEM, []corev1.Secret{old, present, {ObjectMeta: metav1.ObjectMeta{Name: "not-filled-yet"}}})
	require.NoError(t, err)
	require.Equal(t, []string{"ci/old"}, names)
}

func TestAPodFromBeforeTheRotationMayBeLockedOut(t *testing.T) {
	issued := time.Unix(1e9, 0)
	running := func(since time.Duration) []corev1.ContainerStatus {
		return []corev1.ContainerStatus{{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(issued.Add(since))}}}}
	}
	withToken := corev1.PodSpec{Volumes: []corev1.Volume{{VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{
		Sources: []corev1.VolumeProjection{{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{}}},
	}}}}}
	for name, c := range map[string]struct {
		pod  corev1.Pod
		want bool
	}{
		"from before":     {corev1.Pod{Spec: withToken, Status: corev1.PodStatus{ContainerStatuses: running(-time.Hour)}}, true},
		"with a sidecar":  {corev1.Pod{Spec: withToken, Status: corev1.PodStatus{InitContainerStatuses: running(0), ContainerStatuses: running(time.Hour)}}, true},
		"restarted since": {corev1.Pod{Spec: withToken, Status: corev1.PodStatus{ContainerStatuses: running(time.Second)}}, false},
		"not running":     {corev1.Pod{Spec: withToken}, false},
		"without a token": {corev1.Pod{Status: corev1.PodStatus{ContainerStatuses: running(-time.Hour)}}, false},
	} {
		require.Equal(t, c.want, mayHoldOldToken(&c.pod, issued), name)
	}
}
