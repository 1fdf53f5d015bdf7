package selfcheck

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/pki/expiry"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("quorate_server_"+name, help, append([]string{"node"}, labels...), nil)
}

var (
	programHealthy = describe("program_healthy", "0 while the child is in a crash loop, or has failed its health check for too long.", "program")
	programExits   = describe("program_exits_total", "How often the child has exited by itself, or could not start.", "program")
	certificateEnd = describe("certificate_expiry_timestamp_seconds", "When the certificate expires, or 0 if it cannot be read.", "certificate", "kind")
	diskFree       = describe("disk_free_bytes", "The free space on the disk that holds etcd's data.")
	diskReserve    = describe("disk_reserve_bytes", "How much of that disk must stay free for etcd.")
	impaired       = describe("member_impaired", "1 while the server's member has a slow disk, a hung disk or a lossy link.", "reason")
)

// Describe implements prometheus.Collector.
func (c *Checker) Describe(out chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{programHealthy, programExits, certificateEnd, diskFree, diskReserve, impaired} {
		out <- d
	}
}

// Collect implements prometheus.Collector, for this server alone.
func (c *Checker) Collect(out chan<- prometheus.Metric) {
	gauge := func(d *prometheus.Desc, value int64, labels ...string) {
		out <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, float64(value), append([]string{c.v.Node}, labels...)...)
	}
	f := c.findings()
	for name, p := range f.programs {
		var healthy int64
		if reason, _ := p.problem(name, time.Now()); reason == "" {
			healthy = 1
		}
		gauge(programHealthy, healthy, name)
		out <- prometheus.MustNewConstMetric(programExits, prometheus.CounterValue, float64(p.exits), c.v.Node, name)
	}
	for _, cert := range f.certificates {
		end, kind := cert.Expires.Unix(), "leaf"
		if cert.Status == expiry.Unreadable {
			end = 0
		}
		if cert.CA {
			kind = "ca"
		}
		gauge(certificateEnd, end, cert.Name, kind)
	}
	found := c.v.Member().problems(c.v.Node, f.path, time.Now())
	for _, reason := range []api.ProblemReason{api.ProblemSlowDisk, api.ProblemHungDisk, api.ProblemLossyLink} {
		var is int64
		if slices.ContainsFunc(found, func(p api.ServerProblem) bool { return p.Reason == reason }) {
			is = 1
		}
		gauge(impaired, is, string(reason))
	}
	if f.disk.Size > 0 {
		gauge(diskFree, f.disk.Free)
		gauge(diskReserve, f.disk.Reserve())
	}
}
