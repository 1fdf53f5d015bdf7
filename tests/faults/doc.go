// Package faults tries to make five real servers lose a quorum or a write.
//
// It plays rounds. Each deals operations and faults from a shuffled deck while
// clients work through every server, then heals the cluster and checks it.
// SEED repeats a schedule, though not its timing, and ACTIONS or DURATION sets its length.
package faults
