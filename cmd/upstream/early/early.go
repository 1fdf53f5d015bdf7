// Package early spares every command and child some of the work of the other packages' inits.
//
// Go runs inits in the order of their import paths, as far as their imports allow. This package imports so little
// that it comes before Kubernetes's. Only speed depends on that.
package early

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"k8s.io/kubectl/pkg/util/i18n"
)

func init() {
	if !slices.Contains(os.Args, "--profiling=true") {
		runtime.MemProfileRate = 0 // its table takes over 1 MiB
	}
	if !slices.ContainsFunc(os.Args[:min(2, len(os.Args))], func(arg string) bool { return filepath.Base(arg) == "kubectl" }) {
		_ = i18n.SetLoadTranslationsFunc(func() error { return nil }) // fails only if they are loaded already
	}
}
