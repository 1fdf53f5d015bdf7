// Package bench measures quorate beside stock etcd and Kubernetes, and prints each figure with its aim.
//
// The baseline is upstream's own programs, built from the same module versions
// and run as plain processes. An aim that is missed is reported; only a failed or
// lost write fails a test. It needs the build tag bench, and an idle machine.
package bench
