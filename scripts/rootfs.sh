#!/usr/bin/env bash
# Usage: rootfs.sh PACKAGE...
# Prints the path of a Debian root file system with these packages, and makes it first if it is not cached.
# Needs root. For another machine's ARCH, debootstrap's second stage is left to the caller.
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

(($#)) || die "usage: rootfs.sh PACKAGE..."
packages=$(IFS=, && echo "$*")
arch=${ARCH:-$(go env GOHOSTARCH)}
foreign=()
[[ $arch == "$(go env GOHOSTARCH)" ]] || foreign=(--foreign)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/quorate

((EUID == 0)) || die "debootstrap needs root"
have apt-get || die "this needs a host with apt, whose mirror and release it uses"
# shellcheck source=/dev/null
suite=$(source /etc/os-release && echo "${VERSION_CODENAME:?}")
digest=$(sha256sum <<<"$packages")
rootfs=$cache/rootfs-$suite-$arch-${digest:0:12}

# mirror prints where apt gets the release's own packages, not its updates.
mirror() {
	# shellcheck disable=SC2016 # apt's variable, not the shell's
	apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $suite" 'Created-By: Packages' | sed -n 1p
}

mkdir -p "$cache"
exec 9>"$rootfs.lock"
flock 9
if [[ ! -d $rootfs ]]; then
	scripts/tools.sh debootstrap >/dev/null
	url=$(mirror)
	[[ -n $url ]] || die "apt has no source for $suite"
	proxy=
	eval "$(apt-config shell proxy Acquire::http::Proxy)"
	[[ -z $proxy ]] || export http_proxy=$proxy
	echo "Making a Debian $suite root file system in $rootfs" >&2
	rm -rf --one-file-system "$rootfs.next"
	# In a mount namespace, an interrupted run leaves no /proc or /sys mounted.
	unshare --mount debootstrap --variant=minbase --arch="$arch" "${foreign[@]}" --include="$packages" \
		"$suite" "$rootfs.next" "$url" >"$rootfs.log" 2>&1 || die "debootstrap failed; see $rootfs.log"
	rm -f "$rootfs.log"
	((${#foreign[@]})) || rm -f "$rootfs.next"/var/cache/apt/archives/*.deb
	# Each host is to get an identity of its own.
	: >"$rootfs.next/etc/machine-id"
	rm -f "$rootfs.next/etc/hostname" "$rootfs.next/var/lib/dbus/machine-id"
	mv "$rootfs.next" "$rootfs"
fi
echo "$rootfs"
