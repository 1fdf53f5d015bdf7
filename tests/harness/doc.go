// Package harness runs real quorate clusters on loopback addresses, for tests
// that see only what an operator sees.
//
// It drives the binary named by QUORATE_BIN, or bin/quorate, and imports nothing
// of the product. Each cluster has its own addresses and folder, so tests can run
// side by side. When a test ends its processes are gone; if it failed, its logs stay.
//
// Functions that take a [testing.TB] wait or assert, and fail that test. Those
// that take a context look once and return an error, for use in a [Check].
package harness
