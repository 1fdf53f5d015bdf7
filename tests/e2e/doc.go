// Package e2e drives the built binary as an operator would, one story to a file.
//
// Run `make build` first. A stock etcdctl must be on PATH.
package e2e
