#!/usr/bin/env bash
# Usage: test.sh all|unit|sim|e2e|pods|install|faults|soak|fuzz|bench|release|conformance|vm
# PKG narrows the packages of unit. RUN narrows the tests of all but "all".
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

# Vetting is lint's job. Here it would analyze all of Kubernetes first.
go_test() { go test -vet=off ${RUN:+-run "$RUN"} "$@"; }

unit() {
	local packages=${PKG:-}
	[[ -n $packages ]] || packages=$(go list ./... | grep -v /tests/)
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
	scripts/build.sh
	QUORATE_BIN=$PWD/bin/quorate go_test -count=1 -timeout 60m -parallel $(($(nproc) + 1)) ${RUN:+-v} "$@"
}

# in_lab is with_binary for tests that need root, and skip without it.
in_lab() {
	((EUID != 0)) || scripts/tools.sh ip nft iptables containerd haproxy helm traefik kine etcd-3.5 mkfs.ext4 >/dev/null
	with_binary "$@"
}

# Each of these tests has several hosts with kubelets, so no more run at once than there are cores.
pods() { in_lab -parallel "$(nproc)" ./tests/pods; }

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
	heading "Unit tests"
	unit
	heading "Unit tests under the race detector"
	race
	heading "Simulation"
	go_test ./tests/sim
	heading "End-to-end tests and installation"
	in_lab -p 2 ./tests/{e2e,install}
	heading "Pods"
	pods
	# Alone, as it holds the cluster to a time.
	heading "Faults"
	in_lab ./tests/faults
	;;
unit) unit ;;
sim) SEED=${SEED:-$((RANDOM * 32768 + RANDOM + 1))} go_test -count=1 -timeout 0 -tags mutants -v ./tests/sim ;;
release)
	released=$(scripts/released.sh)
	PAYLOAD=no "$released/scripts/build.sh"
	QUORATE_RELEASED_BIN=$released/bin/quorate with_binary -v ./tests/release
	;;
e2e) with_binary ./tests/e2e ;;
pods) pods ;;
install | faults) in_lab "./tests/$1" ;;
soak) ACTIONS=${ACTIONS:-500} RUN=TestPromises in_lab -timeout 0 ./tests/faults ;;
fuzz) fuzz ;;
bench)
	scripts/stock.sh bin/stock # here, as the lab has no route out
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
