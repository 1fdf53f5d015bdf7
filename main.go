// Quorate is a Kubernetes distribution in one binary, whose embedded etcd looks
// after itself. The binary is also each of the upstream programs that it runs.
package main

import (
	"os"

	"quorate.dev/quorate/cmd/root"
	"quorate.dev/quorate/cmd/upstream"
)

func main() {
	if program, args, ok := upstream.Find(os.Args); ok {
		os.Exit(program.Run(args))
	}
	os.Exit(root.Run(os.Args))
}
