// Package sim runs the product's deciders together, for three to five servers, on one goroutine and a fake clock.
//
// These are the product's own code: ownplan, quorum with the leader's memory and its limits, epoch, resetplan, aside, the
// registry's rules, the fence's, the order of writes in package state, and the decisions of restart, upgrade and rotation.
//
// What is simulated is what they act on, and the loops that gather their facts and carry out their steps. etcd
// is a member list, some records and a majority rule, not raft. Package pair has real raft, and tests/faults real timing.
// A release is a version and a set of keys a digest: nothing is fetched, and no old key is ever refused.
// Agents, failover, the comparison of contents, defragmenting and the API address are not simulated.
//
// A schedule is a list of faults and operators' commands, with pauses between them. The promises in
// promises_test.go are checked as it plays. Then the faults stop, an operator does what the manual says,
// and the cluster has to reach its declared size, version and keys. A step is one turn of one
// part of one server. A failure shrinks to a short schedule, and prints the SEED that repeats it.
//
// The schedules come from the seed and not from rapid, whose shrinking needs too many plays of this length.
package sim
