// Package bench measures removals on three full servers. Run it with `make bench`.
//
// A write that fails, fails the run. Times depend on the host, so a missed aim is only printed.
package bench
