#!/usr/bin/env bash
# Prints the path of the Debian root file system that tests/install boots, and
# makes it first if it is not cached. Needs root.
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

packages=systemd,dbus,ca-certificates,openrc,etcd-client,nftables,iptables,iproute2,procps,curl,git,make
cache=${XDG_CACHE_HOME:-$HOME/.cache}/quorate

((EUID == 0)) || die "debootstrap needs root"
have apt-get || die "this needs a host with apt, whose mirror and release it uses"
# shellcheck source=/dev/null
suite=$(source /etc/os-release && echo "${VERSION_CODENAME:?}")
digest=$(sha256sum <<<"$packages")
rootfs=$cache/rootfs-$suite-${digest:0:12}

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
	unshare --mount debootstrap --variant=minbase --include="$packages" "$suite" "$rootfs.next" "$url" >"$rootfs.log" 2>&1 ||
		die "debootstrap failed; see $rootfs.log"
	rm -f "$rootfs.next"/var/cache/apt/archives/*.deb "$rootfs.log"
	# Each host is to get an identity of its own.
	: >"$rootfs.next/etc/machine-id"
	rm -f "$rootfs.next/etc/hostname" "$rootfs.next/var/lib/dbus/machine-id"
	mv "$rootfs.next" "$rootfs"
fi
echo "$rootfs"
