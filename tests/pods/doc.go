// Package pods tests what needs hosts of its own: Pods, agents, and real links. It needs root.
package pods
