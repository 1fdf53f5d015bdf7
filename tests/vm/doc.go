// Package vm installs and runs quorate in machines that qemu emulates, each with Debian's kernel, systemd and cgroup v2.
//
// Its tests need root and the build tag "vm"; `make vm` runs them. They show what namespaces on a shared
// kernel cannot: a reboot, a power cut, real firewalls, and another architecture.
package vm
