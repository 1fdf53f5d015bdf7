// Package install tests install.sh and the packages on hosts that boot real systemd or OpenRC.
//
// Each host is a systemd-nspawn container on an overlay of the root file system that
// scripts/rootfs.sh makes. Their bridge is in a network namespace of its own, so there
// is no route out. The tests need root, and the binary named by QUORATE_BIN or bin/quorate.
package install
