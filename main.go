// Quorate is a Kubernetes distribution in one binary, whose embedded etcd looks
// after itself. The binary is also each of the upstream programs that it runs.
package main

import (
	_ "embed" // for the installer
	"os"

	"quorate.dev/quorate/cmd/root"
	"quorate.dev/quorate/cmd/upstream"
	_ "quorate.dev/quorate/cmd/upstream/early" // its init comes before the others'
)

// installer is what `quorate takeover` installs the service with.
//
//go:embed install.sh
var installer string

func main() {
	if program, args, ok := upstream.Find(os.Args); ok {
		os.Exit(program.Run(args))
	}
	os.Exit(root.Run(os.Args, installer))
}
