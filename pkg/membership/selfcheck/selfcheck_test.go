package selfcheck

import (
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/base/reserve"
	"quorate.dev/quorate/pkg/pki/expiry"
)

// live plays a child's life. Each word is an event, a probe's result, or a time that passes.
func live(t *testing.T, probed bool, life string) api.ProblemReason {
	p, now := program{probed: probed}, time.Now()
	for word := range strings.FieldsSeq(life) {
		switch word {
		case "start":
			p = p.after(process.Event{Kind: process.Started}, now)
		case "exit":
			p = p.after(process.Event{Kind: process.Exited}, now)
		case "pass", "fail":
			p = p.afterProbe(word == "pass", now)
		default:
			d, err := time.ParseDuration(word)
			require.NoError(t, err)
			now = now.Add(d)
		}
	}
	reason, _ := p.problem("child", now)
	return reason
}

func TestWhenAChildIsAProblem(t *testing.T) {
	const loop = "start 1s exit start 1s exit start 1s exit "
	for life, want := range map[string]api.ProblemReason{
		"start 59s fail":                                  "",
		"start 60s fail":                                  api.ProblemNotResponding,
		"start pass 1h pass 14s fail":                     "",
		"start pass 1h pass 15s fail":                     api.ProblemNotResponding,
		"start pass 1h pass 15s fail pass":                "",
		"start pass 1h exit start 20s fail":               "",
		"start 1s exit start 1s exit":                     "",
		"exit exit exit":                                  api.ProblemCrashLoop,
		"start 2m exit start 2m exit start 2m exit start": "",
		loop:                            api.ProblemCrashLoop,
		loop + "start 5s pass":          api.ProblemCrashLoop,
		loop + "start 30s fail":         api.ProblemCrashLoop,
		loop + "start 15s pass":         "",
		loop + "start 15s pass 3s fail": "",
		loop + "start 15s pass 5s exit": api.ProblemCrashLoop,
		loop + "start 15s pass 1h exit": "",
		loop + "start 60s fail":         api.ProblemNotResponding,
	} {
		require.Equal(t, want, live(t, true, life), life)
	}
	for life, want := range map[string]api.ProblemReason{"start 1h": "", loop + "start 14s": api.ProblemCrashLoop, loop + "start 15s": ""} {
		require.Equal(t, want, live(t, false, life), "without a probe: %s", life)
	}
}

func TestAChildThatIsNoLongerWantedIsNoProblem(t *testing.T) {
	c := New(Values{Node: "a", Member: func() Member { return Member{} }})
	for range loopExits {
		c.Notify(process.Event{Name: "kubelet", Kind: process.Exited, Outcome: "exited (exit status 1)"})
	}
	require.Equal(t, []api.ServerProblem{{
		Node: "a", Reason: api.ProblemCrashLoop, Subject: "kubelet", Message: "kubelet does not stay up: the last time, it exited (exit status 1)",
	}}, c.Problems())
	c.Notify(process.Event{Name: "kubelet", Kind: process.Stopped})
	require.Empty(t, c.Problems())
}

func TestCertificatesAndDiskSpace(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	days := func(n int) time.Time { return now.AddDate(0, 0, n) }
	f := findings{
		certificates: []expiry.Certificate{
			{Name: "about-to-be-renewed", Expires: days(120), Status: expiry.Due},
			{Name: "overdue", Expires: days(29), Status: expiry.Due},
			{Name: "over", Expires: days(-1), Status: expiry.Expired},
			{Name: "lost", Status: expiry.Unreadable},
			{Name: "old", CA: true, Expires: days(91), Status: expiry.Due},
			{Name: "older", CA: true, Expires: days(89), Status: expiry.Due},
		},
		disk: reserve.Disk{Size: 8 << 30, Free: 1 << 30, Database: 1 << 20}, path: "/etcd",
	}
	var got []string
	for _, p := range f.problems("a", now) {
		got = append(got, string(p.Reason)+": "+p.Message)
	}
	require.Equal(t, []string{
		"LowDiskSpace: the 8.0 GiB disk that holds /etcd has less free space than etcd needs",
		"CertificateExpiring: the certificate overdue expires on 2030-01-30",
		"CertificateExpiring: the certificate over expired on 2029-12-31",
		"CertificateUnreadable: the certificate lost is missing or damaged",
		"CAExpiring: the CA older expires on 2030-03-31",
	}, got)

	require.Empty(t, findings{disk: reserve.Disk{Size: 8 << 30, Free: 2 << 30, Database: 1 << 20}}.problems("a", now))
	require.Empty(t, findings{}.problems("a", now), "a server without a member has no disk to watch")
}

func TestHealthzTakesARefusalAsASignOfLife(t *testing.T) {
	for status, want := range map[int]bool{http.StatusOK: true, http.StatusForbidden: true, http.StatusInternalServerError: false} {
		server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }))
		probe := Healthz(netip.MustParseAddrPort(server.Listener.Addr().String()))
		require.Equal(t, want, probe(t.Context()), status)
		server.Close()
		require.False(t, probe(t.Context()))
	}
}
