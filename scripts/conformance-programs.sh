#!/usr/bin/env bash
# Usage: conformance-programs.sh DIR
# Builds Kubernetes's e2e.test at quorate's version into DIR, with ginkgo and the programs of the suite's images.
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

mkdir -p "$1"
out=$(realpath "$1")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The suite needs modules that quorate does not, so a copy of go.mod takes them.
cp go.mod go.sum "$scratch"
build=(-modfile "$scratch/go.mod" -mod=mod -ldflags "-s -w$(kubernetes_ldflags)")
go test -c -vet=off "${build[@]}" -o "$out/e2e.test" k8s.io/kubernetes/test/e2e
go build "${build[@]}" -o "$out/" github.com/onsi/ginkgo/v2/ginkgo k8s.io/kubernetes/test/images/agnhost k8s.io/sample-apiserver
go build "${build[@]}" -o "$out/nnp" k8s.io/kubernetes/test/images/nonewprivs
go build "${build[@]}" -o "$out/etcd" go.etcd.io/etcd/server/v3
go -C payload build -ldflags '-s -w' -o "$out/" ./cmd/pause

# The images also hold a few files from Kubernetes's source.
ln -sfn "$(go list -m -f '{{.Dir}}' k8s.io/kubernetes)/test/images" "$out/source"
