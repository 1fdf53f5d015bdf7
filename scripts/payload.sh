#!/usr/bin/env bash
# Usage: payload.sh [--cached | --modules]
# Builds the archive of programs and images that a node needs, unless it is
# cached, and prints its path. ARCH is amd64 or arm64. Exits with 3 if runc's C
# prerequisites are missing.
#   --cached   builds nothing, and fails if the archive is not cached
#   --modules  prints "module version dir" for each third-party module in it
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

host=$(go env GOHOSTARCH)
arch=${ARCH:-$host}
case $arch in
amd64) cc=x86_64-linux-gnu-gcc ;;
arm64) cc=aarch64-linux-gnu-gcc ;;
*) cc= ;;
esac
[[ $arch != "$host" ]] || cc=gcc
[[ -n $cc ]] || die "ARCH=$arch is not supported; use amd64 or arm64"

containerd=github.com/containerd/containerd/v2
cni=github.com/containernetworking/plugins
critools=sigs.k8s.io/cri-tools
runc=github.com/opencontainers/runc
programs=(
	"$containerd"/cmd/{containerd,containerd-shim-runc-v2,ctr}
	"$cni"/plugins/{main/bridge,main/loopback,ipam/host-local,meta/portmap,meta/bandwidth}
	"$critools"/cmd/crictl
	./cmd/{coredns,flanneld,pause}
)

# go_pure and go_runc take a go command and its arguments.
go_pure() {
	GOOS=linux GOARCH=$arch go -C payload "$1" \
		-tags 'urfave_cli_no_docs no_btrfs no_devmapper no_zfs no_tracing no_dynamic_plugins' "${@:2}"
}

# Naming the library spares the need for pkg-config, and for a cross one.
go_runc() {
	GOOS=linux GOARCH=$arch CGO_ENABLED=1 CC=$cc PKG_CONFIG=true CGO_LDFLAGS=-lseccomp \
		go -C payload "$1" -tags 'seccomp netgo osusergo urfave_cli_no_docs' "${@:2}"
}

version_of() { go -C payload list -m -f '{{.Version}}' "$1"; }

modules() {
	local format='{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}} {{.Dir}}{{end}}{{end}}'
	{
		go_pure list -deps -f "$format" "${programs[@]}"
		go_runc list -deps -f "$format" "$runc"
	} | LC_ALL=C sort -u
}

# The name covers everything in the checkout that shapes the archive.
archive_path() {
	local key
	key=$({
		go env GOVERSION
		find payload scripts/{env,payload}.sh -type f ! -name '*_test.go' -exec sha256sum {} + | LC_ALL=C sort
	} | sha256sum) || return
	echo "${XDG_CACHE_HOME:-$HOME/.cache}/quorate/payload-$arch-${key:0:20}.tar.zst"
}

links_seccomp() {
	have "$cc" && "$cc" -static -x c -o "$scratch/probe" - -lseccomp 2>/dev/null <<-'EOF'
		#include <seccomp.h>
		int main(void) { return !seccomp_version(); }
	EOF
}

require_c_prerequisites() {
	links_seccomp && return
	local packages="gcc libc6-dev libseccomp-dev"
	if [[ $arch != "$host" ]]; then
		local triplet=${cc%-gcc}
		packages="gcc-${triplet/_/-} libc6-dev-$arch-cross libseccomp-dev:$arch"
	elif ((EUID == 0)) || sudo -n true 2>/dev/null; then
		scripts/tools.sh libseccomp >/dev/null && links_seccomp && return
	fi
	echo "payload.sh: runc needs $cc and a static libseccomp for $arch (Debian: $packages)" >&2
	exit 3
}

build() {
	mkdir -p "${archive%/*}"
	# Beside the archive, so that the last step is a rename.
	scratch=$(mktemp -d "${archive%/*}/.payload.XXXXXX")
	trap 'rm -rf "$scratch"' EXIT
	require_c_prerequisites
	echo "Building containerd, runc, flannel and CoreDNS for $arch. The first time, this takes several minutes." >&2

	local ldflags='-s -w'
	ldflags+=" -X $containerd/version.Version=$(version_of "$containerd")"
	ldflags+=" -X $cni/pkg/utils/buildversion.BuildVersion=$(version_of "$cni")"
	ldflags+=" -X $critools/pkg/version.Version=$(version_of "$critools")"
	go_pure build -ldflags "$ldflags" -o "$scratch/programs/" "${programs[@]}"
	go_runc build -o "$scratch/programs/" \
		-ldflags "-s -w -X main.gitCommit=$(version_of "$runc") -linkmode external -extldflags -static" "$runc"
	GOOS='' GOARCH='' go -C payload run ./cmd/pack "$arch" "$scratch/programs" >"$scratch/archive"
	mv -f "$scratch/archive" "$archive"
}

case ${1:-} in
--modules) modules ;;
--cached | '')
	archive=$(archive_path)
	if [[ ! -f $archive ]]; then
		[[ ${1:-} != --cached ]] || exit 1
		build
	fi
	echo "$archive"
	;;
*) die "usage: payload.sh [--cached | --modules]" ;;
esac
