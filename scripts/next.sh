#!/usr/bin/env bash
# Builds bin/next/quorate, which differs from bin/quorate only in its version, and packs it into bin/next/dist.
# The tests of upgrades share it. VERSION is required.
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

mkdir -p bin/next
exec 9<bin/next
flock --timeout 1800 9 || die "another run has held bin/next for half an hour"
OUT=bin/next/quorate scripts/build.sh
[[ bin/next/dist/sha256sum-$(go env GOHOSTARCH).txt -nt bin/next/quorate ]] && exit
rm -rf bin/next/dist
BINARY=bin/next/quorate DIST=bin/next/dist DEB=no QUICK=yes scripts/package.sh
