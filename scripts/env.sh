# shellcheck shell=bash
# Sourced by every script: strict mode, the repository root, and Go's settings.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Go's build cache is keyed on these. Build, test, vet and lint share them so
# that Kubernetes is compiled once.
export CGO_ENABLED=0
export GOFLAGS='-buildvcs=false -trimpath'

die() {
	echo "${0##*/}: $*" >&2
	exit 1
}

have() { command -v "$1" >/dev/null; }

heading() { printf '\n== %s\n' "$*"; }

# kubernetes_ldflags prints the linker flags that tell Kubernetes's code its version, from which it picks its compatibility level.
kubernetes_ldflags() {
	local version major minor package setting
	version=$(go list -m -f '{{.Version}}' k8s.io/kubernetes) || return
	IFS=. read -r major minor _ <<<"${version#v}"
	for package in k8s.io/component-base/version k8s.io/client-go/pkg/version; do
		for setting in "gitVersion=$version+quorate" "gitMajor=$major" "gitMinor=$minor" gitCommit= gitTreeState=clean; do
			printf ' -X %s' "$package.$setting"
		done
	done
}

# The official tarball unpacks here, and only login shells tend to know.
have go || PATH=$PATH:/usr/local/go/bin
have go || die "go is not on PATH; install the version of Go that go.mod names"
