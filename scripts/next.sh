#!/usr/bin/env bash
# Builds bin/next/quorate, which differs from bin/quorate only in its version, and packs it into bin/next/dist.
# The tests of upgrades share it. VERSION is required.
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

OUT=bin/next/quorate scripts/build.sh
rm -rf bin/next/dist
BINARY=bin/next/quorate DIST=bin/next/dist DEB=no QUICK=yes scripts/package.sh
