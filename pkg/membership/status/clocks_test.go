package status

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/base/config"
)

func TestSilenceIsCountedOnTheObserversClock(t *testing.T) {
	start := time.Now()
	for _, skew := range []time.Duration{-24 * time.Hour, 24 * time.Hour} {
		clock, stamp := newLeaseClock(), metav1.NewMicroTime(start.Add(skew))
		clock.saw("m", &stamp, start)
		clock.saw("m", &stamp, start.Add(time.Second)) // a resync is no renewal
		require.Equal(t, time.Minute, clock.silence("m", start.Add(time.Minute)))

		earlier := metav1.NewMicroTime(stamp.Add(-time.Hour))
		clock.saw("m", &earlier, start.Add(time.Minute))
		require.Zero(t, clock.silence("m", start.Add(time.Minute)))
	}
}

func TestANewObserverDoesNotReviveADeadMember(t *testing.T) {
	now, thresholds := time.Now(), config.Heartbeat{Unknown: time.Minute, NotReady: 5 * time.Minute}
	published := api.Member{Name: "m", State: api.StateNotReady, Reason: api.ReasonLeaseExpired}
	clock := newLeaseClock()
	clock.saw("m", new(metav1.NewMicroTime(now)), now)
	clock.inherit(published, thresholds, now)
	require.Equal(t, 6*time.Minute, clock.silence("m", now))

	clock.saw("m", new(metav1.NewMicroTime(now.Add(time.Second))), now)
	clock.inherit(published, thresholds, now)
	require.Zero(t, clock.silence("m", now), "a renewal beats the old status")
}
