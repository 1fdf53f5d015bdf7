// Package wire pins the JSON that servers send each other and keep in etcd, which other releases have to read.
//
// It finds every route and record in the source, so none can be left out. After a change that
// is meant, and that the last release can live with: go test ./tests/wire -update
package wire
