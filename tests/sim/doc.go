// Package sim runs the product's deciders together, for three to five servers, on one goroutine and a fake clock.
//
// Every decision is the product's own: seatplan, membership, epoch, resetplan, aside, the
// registry's rules, the fence's, and the order of writes in package state. What is simulated
// is what they act on. etcd is a member list, a ledger and a majority rule, not raft; real
// raft and real timing are left to tests/faults.
//
// A schedule is a list of faults and operators' commands, with pauses between them. The
// promises in promises_test.go are checked as it plays. Then the faults stop, an operator does what
// the manual says, and the cluster has to reach its declared size. A step is one turn of one
// part of one server. A failure shrinks to a short schedule, and prints the SEED that repeats it.
//
// The schedules come from the seed and not from rapid, whose shrinking needs too many plays of this length.
package sim
