#!/usr/bin/env bash
# Usage: tools.sh NAME...
# Installs each tool that is missing, and prints the path of each.
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

golangci_version=2.12.2
# Outside the checkout, so that a fresh clone finds them.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/quorate

# debian COMMAND PACKAGE...
debian() {
	local command=$1 root=()
	shift
	if ! have "$command"; then
		local remedy="$command is missing; install it (Debian: $*) and run this again"
		have apt-get || die "$remedy"
		if ((EUID != 0)); then
			have sudo || die "$remedy"
			root=(sudo)
		fi
		echo "Installing $*" >&2
		# One broken source fails the update, yet the packages may still be there.
		"${root[@]}" apt-get update -qq >&2 || true
		"${root[@]}" env DEBIAN_FRONTEND=noninteractive \
			apt-get install -qq -y --no-install-recommends "$@" >&2 || die "$remedy"
	fi
	command -v "$command"
}

# unpacked COMMAND PACKAGE takes a Debian package's files without installing it, which would start a service.
unpacked() {
	local prefix=$cache/$2 stage remedy="$1 is missing; put it on the PATH (Debian: $2) and run this again"
	if have "$1"; then
		command -v "$1"
		return
	elif [[ ! -x $prefix/usr/bin/$1 ]]; then
		have apt-get || die "$remedy"
		echo "Unpacking $2" >&2
		((EUID != 0)) || apt-get update -qq >&2 || true
		mkdir -p "$cache"
		stage=$(mktemp -d "$cache/.stage.XXXXXX")
		(cd "$stage" && apt-get download -qq "$2" >&2 && dpkg-deb -x ./*.deb files && mv -T files "$prefix") || true
		rm -rf "$stage"
		[[ -x $prefix/usr/bin/$1 ]] || die "$remedy"
	fi
	echo "$prefix/usr/bin/$1"
}

# golangci-lint cannot read code for a newer Go than the one that built it.
built_with_current_go() {
	local built current
	[[ -x $1 && $("$1" version) =~ built\ with\ go1\.([0-9]+) ]] || return 1
	built=${BASH_REMATCH[1]}
	[[ $(go env GOVERSION) =~ go1\.([0-9]+) ]] || return 1
	current=${BASH_REMATCH[1]}
	((built >= current))
}

golangci() {
	local prefix=$cache/golangci-lint-$golangci_version
	local binary=$prefix/bin/golangci-lint
	# conda-forge's build saves minutes of compiling.
	if [[ ! -x $binary ]] && have micromamba; then
		echo "Installing golangci-lint $golangci_version from conda-forge" >&2
		micromamba create -q -y -p "$prefix" --override-channels -c conda-forge \
			"golangci-lint=$golangci_version" >&2 || true
	fi
	if ! built_with_current_go "$binary"; then
		echo "Building golangci-lint $golangci_version" >&2
		rm -f "$binary"
		GOBIN=$prefix/bin GOTOOLCHAIN=$(go env GOVERSION) \
			go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$golangci_version"
	fi
	echo "$binary"
}

# conda COMMAND PACKAGE VERSION
conda() {
	local prefix=$cache/$2-$3
	if have "$1"; then
		command -v "$1"
		return
	elif [[ ! -x $prefix/bin/$1 ]]; then
		have micromamba || die "$1 is missing; put it on the PATH (conda-forge: $2), or install micromamba and run this again"
		echo "Installing $2 from conda-forge" >&2
		micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "$2=$3" >&2
	fi
	echo "$prefix/bin/$1"
}

# go_tool COMMAND PACKAGE VERSION
go_tool() {
	local bin=$cache/$1-$3
	if [[ ! -x $bin/$1 ]]; then
		echo "Building $1 $3" >&2
		GOBIN=$bin go install "$2@$3" >&2
	fi
	echo "$bin/$1"
}

# go_module COMMAND MODULE VERSION builds a module's own main package, which `go install` refuses if its go.mod replaces others.
go_module() {
	local program=$cache/$1-$3/$1 stage
	if [[ ! -x $program ]]; then
		echo "Building $1 $3" >&2
		mkdir -p "${program%/*}"
		stage=$(mktemp -d "$cache/.stage.XXXXXX")
		(cd "$stage" && go mod init stage && go get "$2@$3" && go build -ldflags '-s -w' -o program "$2" && mv program "$program") >&2 || true
		rm -rf "$stage"
		[[ -x $program ]] || die "cannot build $1"
	fi
	echo "$program"
}

for tool in "$@"; do
	case $tool in
	etcdctl) debian etcdctl etcd-client ;;
	gcc) debian gcc gcc libc6-dev ;;
	make | shellcheck) debian "$tool" "$tool" ;;
	golangci-lint) golangci ;;
	libseccomp) debian libseccomp.a gcc libc6-dev libseccomp-dev || true ;; # not a command, so it has no path
	weed) conda weed seaweedfs 4.18 ;;
	helm) conda helm kubernetes-helm 4.2.0 ;;
	traefik) conda traefik traefik 3.7.1 ;;
	prometheus | promtool) unpacked "$tool" prometheus ;;
	keepalived) debian keepalived keepalived ;;
	containerd) unpacked containerd containerd ;;
	nft) debian nft nftables ;;
	debootstrap | git | haproxy | iptables | nbdkit) debian "$tool" "$tool" ;;
	mkfs.ext4) debian mkfs.ext4 e2fsprogs ;;
	qemu-system-x86_64) debian "$tool" qemu-system-x86 ;;
	qemu-system-aarch64) debian "$tool" qemu-system-arm ;;
	ip) debian ip iproute2 ;;
	systemd-nspawn) debian systemd-nspawn systemd-container ;;
	gotestsum) go_tool gotestsum gotest.tools/gotestsum v1.13.0 ;;
	kine) go_module kine github.com/k3s-io/kine v0.17.6 ;;
	etcd-3.5) go_module etcd-3.5 go.etcd.io/etcd/server/v3 v3.5.37 ;;
	nfpm) go_tool nfpm github.com/goreleaser/nfpm/v2/cmd/nfpm v2.48.0 ;;
	*) die "unknown tool $tool" ;;
	esac
done
