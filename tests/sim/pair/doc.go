// Package pair simulates two voters and their witness, on one goroutine and a fake clock.
//
// Raft is the real library, and packages pairing and standin are the product's own code, loops included. What is
// simulated is the network, the disks, and etcd around raft. Any message may be late or lost, so a write to the witness
// may land long after its writer has given up. Servers suspect each other at random, and not only when they have cause.
//
// Meanwhile servers crash, freeze and are rolled back; witnesses restart, are wiped, are rolled back and are changed;
// and an operator adds and removes voters behind quorate's back, and resets. No two members may ever apply different
// entries at one index. At the end the faults stop, and the cluster has to outlive the death of either voter.
package pair
