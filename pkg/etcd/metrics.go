package etcd

import (
	"errors"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

// etcd tells of these things only in its metrics, which count all members of the process.
var (
	walBytes         = etcdMetric("etcd_disk_wal_write_bytes_total", "Total number of bytes written in WAL.")
	databasesSending = etcdMetric("etcd_network_snapshot_send_inflights_total", "Total number of inflight snapshot sends", "To")
	databasesSent    = etcdMetric("etcd_network_snapshot_send_success", "Total number of successful snapshot sends", "To")
)

// Logged returns how many bytes this process has written to raft logs.
func Logged() uint64 { return walBytes() }

// etcdMetric returns what reads the sum of one of etcd's metrics. The registry
// hands a collector to whoever offers the same one again. Gathering them all would take milliseconds.
func etcdMetric(name, help string, labels ...string) func() uint64 {
	collector := sync.OnceValue(func() prometheus.Collector {
		twin := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
		if taken, ok := errors.AsType[prometheus.AlreadyRegisteredError](prometheus.Register(twin)); ok {
			return taken.ExistingCollector
		}
		return twin
	})
	return func() (sum uint64) {
		series := make(chan prometheus.Metric, 8)
		go func() {
			defer close(series)
			collector().Collect(series)
		}()
		for s := range series {
			var value dto.Metric
			_ = s.Write(&value) // neither a gauge nor a counter can fail
			sum += uint64(value.GetGauge().GetValue() + value.GetCounter().GetValue())
		}
		return sum
	}
}
