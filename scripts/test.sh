#!/usr/bin/env bash
# Usage: test.sh all|unit|sim|e2e|pods|install|faults|soak|fuzz|bench|release|conformance|vm
# PKG narrows the packages of unit. RUN narrows the tests of all but "all".
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

# Vetting is lint's job. Here it would analyze all of Kubernetes first.
go_test() {
	if [[ -n ${stage:-} ]]; then
		"$gotestsum" --format pkgname --format-hide-empty-pkg --jsonfile "bin/times/$stage.json" -- -vet=off "$@"
	else
		go test -vet=off ${RUN:+-run "$RUN"} "$@"
	fi
}

# timed STAGE COMMAND... runs a stage of the whole suite. It then prints the time of each test
# that took over a second, and of the stage, and notes a failure without ending the run.
timed() {
	local stage=$1 TIMEFORMAT="$1 took %0lR, and %P%% of a core"
	shift
	{
		heading "$stage"
		time "$@" || touch bin/times/failed
		[[ ! -f bin/times/$stage.json ]] ||
			"$gotestsum" tool slowest --threshold 1s --jsonfile "bin/times/$stage.json" | awk '$2 !~ "/" { print $3, $2 }'
	} >"bin/times/$stage.log" 2>&1
	cat "bin/times/$stage.log"
}

unit() {
	local packages=${PKG:-}
	[[ -n $packages ]] || packages=$(go list ./... | grep -v /tests/ && echo ./tests/wire ./tests/docs)
	# shellcheck disable=SC2086 # one word for each package
	go_test $packages
}

# The race detector needs cgo and so a build of its own. Nothing under pkg
# imports Kubernetes' servers, which keeps them out of it. -short trims the property tests.
race() { CGO_ENABLED=1 go_test -race -short ./pkg/...; }

# Tests that drive the binary are never cached, as Go does not see it change.
# Most of their time is spent waiting, so more run at once than there are cores.
with_binary() {
	scripts/tools.sh etcdctl >/dev/null
	[[ -n ${QUORATE_PREBUILT:-} ]] || scripts/build.sh
	QUORATE_BIN=$PWD/bin/quorate go_test -count=1 -timeout 60m -parallel $(($(nproc) + 1)) ${RUN:+-v} "$@"
}

lab_tools() { ((EUID != 0)) || scripts/tools.sh ip nft iptables containerd haproxy helm traefik kine etcd-3.5 mkfs.ext4 >/dev/null; }

# in_lab is with_binary for tests that need root, and skip without it.
in_lab() {
	lab_tools
	with_binary "$@"
}

# Each of these tests has several hosts with kubelets, so no more run at once than there are cores.
pods() { in_lab -parallel "$(nproc)" ./tests/pods; }

build_released() {
	local released
	released=$(scripts/released.sh) && PAYLOAD=no "$released/scripts/build.sh" || return
	export QUORATE_RELEASED_BIN=$released/bin/quorate
}

# build_all links every binary that the tests use, which would otherwise keep a running test waiting.
build_all() {
	scripts/build.sh && TAGS=failpoints PAYLOAD=no OUT=bin/failpoints/quorate scripts/build.sh &&
		VERSION=v0.3.0 scripts/next.sh && build_released && export QUORATE_PREBUILT=yes
}

fuzz() {
	local file target
	while IFS=: read -r file target; do
		go test -vet=off -run '^$' -fuzz "^$target\$" -fuzztime "${DURATION:-30s}" "./$(dirname "$file")"
	done < <(grep -rEo --include='*_test.go' '^func Fuzz\w+' pkg | sed 's/func //')
}

case ${1:-} in
all)
	unset PKG RUN
	scripts/tools.sh etcdctl gcc weed prometheus helm kine etcd-3.5 >/dev/null
	lab_tools
	gotestsum=$(scripts/tools.sh gotestsum)
	rm -rf bin/times && mkdir -p bin/times
	timed build build_all
	[[ ! -e bin/times/failed ]] || exit 1
	timed unit unit
	timed race race
	timed simulation go_test ./tests/sim/...
	# These mostly wait, so two sets share the cores. The tests with Pods would starve a third.
	timed e2e with_binary ./tests/e2e &
	timed install in_lab -p 1 -parallel 1 ./tests/{install,release}
	wait
	timed pods pods
	# Alone, as it holds the cluster to a time.
	timed faults in_lab ./tests/faults
	[[ ! -e bin/times/failed ]]
	;;
unit) unit ;;
sim) SEED=${SEED:-$((RANDOM * 32768 + RANDOM + 1))} go_test -count=1 -timeout 0 -tags mutants -v ./tests/sim/... ;;
release) build_released && with_binary -v ./tests/release ;;
e2e) with_binary ./tests/e2e ;;
pods) pods ;;
install | faults) in_lab "./tests/$1" ;;
soak) ACTIONS=${ACTIONS:-500} RUN=TestPromises in_lab -timeout 0 ./tests/faults ;;
fuzz) fuzz ;;
bench)
	scripts/stock.sh bin/stock # here, as the lab has no route out
	export QUORATE_RELEASED_BIN=$PWD/bin/released/quorate
	released=$(scripts/released.sh)
	OUT=$QUORATE_RELEASED_BIN "$released/scripts/build.sh"
	((EUID != 0)) || scripts/tools.sh keepalived >/dev/null
	in_lab -timeout 0 -tags bench -v ./tests/bench
	;;
conformance)
	scripts/conformance-programs.sh bin/conformance
	debian=$(scripts/rootfs.sh bash-static bind9-dnsutils busybox-static curl iproute2 netcat-openbsd nginx procps socat)
	PAYLOAD=require QUORATE_CONFORMANCE_PROGRAMS=$PWD/bin/conformance QUORATE_CONFORMANCE_DEBIAN=$debian \
		in_lab -timeout 0 -tags conformance -v ./tests/conformance
	;;
vm)
	arch=${ARCH:-$(go env GOHOSTARCH)}
	scripts/tools.sh nbdkit >/dev/null
	# Only a disk for this machine's own architecture is quick to make with more packages. firewalld needs libpam-systemd,
	# which debootstrap does not work out.
	[[ $arch != "$(go env GOHOSTARCH)" ]] || firewalls=(ufw firewalld libpam-systemd docker.io)
	disk=$(scripts/vm-disk.sh "${firewalls[@]}")
	DIST=bin/vm-$arch scripts/package.sh
	QUORATE_VM_ARCH=$arch QUORATE_VM_DISK=$disk QUORATE_VM_DIST=$PWD/bin/vm-$arch ARCH='' \
		in_lab -timeout 0 -tags vm -v ./tests/vm
	;;
*) die "usage: test.sh all|unit|sim|e2e|pods|install|faults|soak|fuzz|bench|release|conformance|vm" ;;
esac
