#!/usr/bin/env bash
# Usage: test.sh all|unit|e2e|bench
# PKG narrows the packages of unit. RUN narrows the tests of all but "all".
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

# Vetting is lint's job. Here it would analyze all of Kubernetes first.
go_test() { go test -vet=off ${RUN:+-run "$RUN"} "$@"; }

unit() {
	local packages=${PKG:-}
	[[ -n $packages ]] || packages=$(go list ./... | grep -Ev '/tests/(e2e|bench)(/|$)')
	# shellcheck disable=SC2086 # one word for each package
	go_test $packages
}

# The race detector needs cgo and so a build of its own. Nothing under pkg
# imports Kubernetes' servers, which keeps them out of it.
race() { CGO_ENABLED=1 go_test -race ./pkg/...; }

# Tests that drive the binary are never cached, as Go does not see it change.
with_binary() {
	scripts/tools.sh etcdctl >/dev/null
	scripts/build.sh
	QUORATE_BIN=$PWD/bin/quorate go_test -count=1 -timeout 60m "$@"
}

e2e() { with_binary -parallel 2 ${RUN:+-v} ./tests/e2e/...; }

case ${1:-} in
all)
	unset PKG RUN
	scripts/tools.sh etcdctl gcc >/dev/null
	heading "Unit tests"
	unit
	heading "Unit tests under the race detector"
	race
	heading "End-to-end tests"
	e2e
	;;
unit) unit ;;
e2e) e2e ;;
bench) with_binary -tags bench -v ./tests/bench ;;
*) die "usage: test.sh all|unit|e2e|bench" ;;
esac
