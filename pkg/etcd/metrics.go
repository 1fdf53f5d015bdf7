package etcd

import (
	"errors"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

// etcd tells of these things only in its metrics, which count all members of the process.
var (
	walBytes         = etcdMetric("etcd_disk_wal_write_bytes_total", "Total number of bytes written in WAL.")
	databasesSending = etcdMetric("etcd_network_snapshot_send_inflights_total", "Total number of inflight snapshot sends", "To")
	databasesSent    = etcdMetric("etcd_network_snapshot_send_success", "Total number of successful snapshot sends", "To")
	walSyncs         = etcdSeries("etcd_disk_wal_fsync_duration_seconds", "The latency distributions of fsync called by WAL.")
)

// Logged returns how many bytes this process has written to raft logs.
func Logged() uint64 { return walBytes() }

// synced returns how often this process has flushed a raft log, and how long that has taken in all.
func synced() (count uint64, took time.Duration) {
	for _, series := range walSyncs() {
		count, took = series.GetHistogram().GetSampleCount(), time.Duration(series.GetHistogram().GetSampleSum()*float64(time.Second))
	}
	return count, took
}

// etcdMetric returns what reads the sum of one of etcd's gauges or counters.
func etcdMetric(name, help string, labels ...string) func() uint64 {
	read := etcdSeries(name, help, labels...)
	return func() (sum uint64) {
		for _, series := range read() {
			sum += uint64(series.GetGauge().GetValue() + series.GetCounter().GetValue())
		}
		return sum
	}
}

// etcdSeries returns what reads one of etcd's metrics. The registry
// hands a collector to whoever offers the same one again. Gathering them all would take milliseconds.
func etcdSeries(name, help string, labels ...string) func() []*dto.Metric {
	collector := sync.OnceValue(func() prometheus.Collector {
		twin := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
		if taken, ok := errors.AsType[prometheus.AlreadyRegisteredError](prometheus.Register(twin)); ok {
			return taken.ExistingCollector
		}
		return twin
	})
	return func() (all []*dto.Metric) {
		series := make(chan prometheus.Metric, 8)
		go func() {
			defer close(series)
			collector().Collect(series)
		}()
		for s := range series {
			var value dto.Metric
			_ = s.Write(&value) // none of etcd's kinds can fail
			all = append(all, &value)
		}
		return all
	}
}
