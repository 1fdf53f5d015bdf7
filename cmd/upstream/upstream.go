// Package upstream holds the main functions of the Kubernetes programs and etcdctl.
//
// It is the only importer of k8s.io/kubernetes, and only package main imports
// it, so that every other package builds and tests in seconds.
package upstream

import (
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"quorate.dev/quorate/pkg/addons/helmchart"
	"quorate.dev/quorate/pkg/addons/helmrun"
	"quorate.dev/quorate/pkg/base/idle"
	"quorate.dev/quorate/pkg/kube/node/nftnames"
)

// A Program is one of the upstream programs inside the binary.
type Program struct {
	name string
	main func() int
	// saving is zero for a program that ends by itself.
	saving idle.Saving
}

var programs = []Program{
	{"kube-apiserver", apiServer, idle.Timers},
	{"kube-controller-manager", controllerManager, idle.Timers},
	{"kube-scheduler", scheduler, idle.Timers},
	{"kubelet", kubelet, idle.Threads},
	{"kube-proxy", kubeProxy, idle.Threads},
	{"ctr", ctr, 0},
	{"crictl", crictl, 0},
	{helmchart.Program, helmrun.Main, 0},
	{nftnames.Program, nftnames.Main, 0},
	{"kubectl", kubectl, 0},
	{"etcdctl", etcdctl, 0},
}

// Find returns the program that argv names, and the arguments that follow the
// name. A link or a child has it in argv[0]; `quorate kubectl` in argv[1].
func Find(argv []string) (program Program, args []string, ok bool) {
	for i, name := range argv[:min(2, len(argv))] {
		if i == 0 {
			name = filepath.Base(name)
		}
		for _, p := range programs {
			if p.name == name {
				return p, argv[i+1:], true
			}
		}
	}
	return Program{}, nil, false
}

// Run turns this process into the program and returns its exit status, unless
// the program exits by itself.
func (p Program) Run(args []string) int {
	os.Args = append([]string{p.name}, args...)
	// Otherwise ps and top would call every child "exe". Only looks depend on it.
	_ = os.WriteFile("/proc/self/comm", []byte(p.name), 0)
	// etcdctl's init switches this on for the whole binary, which would make
	// kubectl take "del" for "delete" and hide plugins.
	cobra.EnablePrefixMatching = p.name == "etcdctl"
	if p.saving != 0 {
		idle.Save(p.saving)
	}
	return p.main()
}
