#!/usr/bin/env bash
# Writes bin/quorate. VERSION sets its version.
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

# Nothing here may vary between runs, or every build would link again.
ldflags='-s -w'
if [[ -n ${VERSION:-} ]]; then
	[[ $VERSION =~ ^v[0-9]+\.[0-9]+\.[0-9]+([-+][0-9A-Za-z.+-]+)?$ ]] ||
		die "VERSION=$VERSION is not a version such as v0.2.0"
	ldflags+=" -X quorate.dev/quorate/pkg/version.Quorate=$VERSION"
fi

# Kubernetes picks its compatibility level from gitVersion, so that has to be its own.
kubernetes=$(go list -m -f '{{.Version}}' k8s.io/kubernetes)
IFS=. read -r major minor _ <<<"${kubernetes#v}"
for package in k8s.io/component-base/version k8s.io/client-go/pkg/version; do
	for setting in "gitVersion=$kubernetes+quorate" "gitMajor=$major" "gitMinor=$minor" gitCommit= gitTreeState=clean; do
		ldflags+=" -X $package.$setting"
	done
done

out=bin/quorate
next=bin/.quorate.$$
mkdir -p bin
trap 'rm -f "$next"' EXIT

# Go leaves an output that is up to date alone, and unlinks one that is not. So a
# hard link saves the link step, and the rename hides a half-written binary.
if [[ -f $out ]]; then
	ln "$out" "$next" 2>/dev/null || cp "$out" "$next"
else
	echo "Building $out. With an empty Go cache this takes about ten minutes."
fi
go build -ldflags "$ldflags" -o "$next" .
[[ $next -ef $out ]] || mv -f "$next" "$out"
