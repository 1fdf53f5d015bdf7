#!/usr/bin/env bash
# Writes bin/quorate, or OUT. VERSION sets its version and ARCH its architecture. TAGS adds build tags.
# PAYLOAD says whether it embeds the programs that run Pods:
#   auto     if runc's C prerequisites are there or can be installed (the default)
#   require  yes, or the build fails
#   cached   only if they are built already
#   no       never
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

# Nothing here may vary between runs, or every build would link again.
ldflags='-s -w'
if [[ -n ${VERSION:-} ]]; then
	[[ $VERSION =~ ^v[0-9]+\.[0-9]+\.[0-9]+([-+][0-9A-Za-z.+-]+)?$ ]] ||
		die "VERSION=$VERSION is not a version such as v0.2.0"
	ldflags+=" -X quorate.dev/quorate/pkg/base/version.Quorate=$VERSION"
fi

ldflags+=$(kubernetes_ldflags)

archive=
case ${PAYLOAD:-auto} in
auto)
	archive=$(scripts/payload.sh) || {
		(($? == 3)) || exit 1
		echo "Building without the container runtime: this binary will run control planes only." >&2
	}
	;;
require) archive=$(scripts/payload.sh) ;;
cached) archive=$(scripts/payload.sh --cached) || true ;;
no) ;;
*) die "PAYLOAD=$PAYLOAD is not one of auto, require, cached and no" ;;
esac

out=${OUT:-bin/quorate}
[[ ! -d $out ]] || die "OUT=$out is a folder; name the file to write"
next=$(dirname "$out")/.quorate.$$
embedded=bin/.payload.tar.zst
mkdir -p bin "$(dirname "$out")"
trap 'rm -f "$next" "$embedded.$$"' EXIT

digest_of() { sha256sum <"$1" | cut -d ' ' -f 1; }

tags=${TAGS:-}
if [[ -n $archive ]]; then
	tags+=" payload"
	digest=$(digest_of "$archive")
	ldflags+=" -X main.payloadDigest=$digest"
	# go:embed follows no symlink, and reaches nothing outside the module.
	if [[ ! $archive -ef $embedded ]]; then
		ln "$archive" "$embedded.$$" 2>/dev/null || cp "$archive" "$embedded.$$"
		mv -f "$embedded.$$" "$embedded"
	fi
fi

# Go leaves an output that is up to date alone, and unlinks one that is not. So a
# hard link saves the link step, and the rename hides a half-written binary.
if [[ -f $out ]]; then
	ln "$out" "$next" 2>/dev/null || cp "$out" "$next"
else
	echo "Building $out. With an empty Go cache this takes 10 to 20 minutes."
fi
GOARCH=${ARCH:-$(go env GOHOSTARCH)} go build -tags "$tags" -ldflags "$ldflags" -o "$next" .
[[ -z $archive || $(digest_of "$embedded") == "$digest" ]] ||
	die "another build replaced $embedded meanwhile; run this again"
[[ $next -ef $out ]] || mv -f "$next" "$out"
