//go:build payload

package main

import (
	_ "embed"

	"quorate.dev/quorate/pkg/kube/node/payload"
)

// scripts/build.sh supplies both. The build tag keeps them out of vet, lint and tests.
var (
	//go:embed bin/.payload.tar.zst
	payloadArchive string
	payloadDigest  string
)

func init() { payload.Set(payloadArchive, payloadDigest) }
