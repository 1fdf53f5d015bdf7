// Package conformance runs Kubernetes's own conformance suite on a server and an agent.
//
// Its test needs root and the build tag "conformance"; `make conformance` runs it. The lab reaches
// no registry, so the suite's images are made here, from Kubernetes's source and Debian's programs.
package conformance
