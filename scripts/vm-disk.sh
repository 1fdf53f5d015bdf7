#!/usr/bin/env bash
# Usage: vm-disk.sh [PACKAGE...]
# Prints the path of a folder with the kernel and the disk that tests/vm boots, and makes it
# first if it is not cached. ARCH is amd64 or arm64. Needs root.
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

export ARCH=${ARCH:-$(go env GOHOSTARCH)}
case $ARCH in
amd64) qemu=(qemu-system-x86_64 -machine q35) console=ttyS0 ;;
arm64) qemu=(qemu-system-aarch64 -machine virt -cpu cortex-a72) console=ttyAMA0 ;;
*) die "ARCH=$ARCH is neither amd64 nor arm64" ;;
esac
scripts/tools.sh "${qemu[0]}" mkfs.ext4 >/dev/null

# This kernel has NVMe and ext4 built in, and so needs no initrd.
rootfs=$(INITRD=No scripts/rootfs.sh "linux-image-cloud-$ARCH" systemd systemd-sysv udev dbus kmod dropbear-bin \
	ca-certificates curl iproute2 iptables nftables procps "$@")
digest=$(cat "$0" tests/vm/finish.sh | sha256sum)
folder=$rootfs-vm-${digest:0:12}

exec 9>"$folder.lock"
flock 9
if [[ ! -d $folder ]]; then
	echo "Making a disk in $folder. For another machine's ARCH, this takes 10 minutes or more." >&2
	stage=$(mktemp -d "$folder.XXXXXX")
	trap 'rm -rf "$stage"' EXIT
	cp -al "$rootfs" "$stage/root"
	install -m 755 tests/vm/finish.sh "$stage/root/finish"
	if [[ -d $rootfs/debootstrap ]]; then
		dpkg-deb -x "$rootfs"/var/cache/apt/archives/linux-image-[0-9]*.deb "$stage/kernel"
		cp "$stage"/kernel/boot/vmlinuz-* "$stage/vmlinuz"
	else
		cp "$rootfs"/boot/vmlinuz-* "$stage/vmlinuz"
	fi
	mkfs.ext4 -q -d "$stage/root" "$stage/disk" 8G >&2
	# The kernel panics when /finish exits, which ends qemu.
	timeout 2h "${qemu[@]}" -accel tcg -m 1G -nodefaults -display none -no-reboot -serial "file:$folder.log" \
		-kernel "$stage/vmlinuz" -append "root=/dev/nvme0n1 rootwait rw console=$console panic=-1 init=/finish" \
		-drive "file=$stage/disk,format=raw,if=none,id=disk,cache=unsafe" -device nvme,drive=disk,serial=1
	grep -q '^The disk is ready' "$folder.log" || die "the first boot failed; see $folder.log"
	rm -rf "$stage"/{root,kernel} "$folder.log"
	mv -T "$stage" "$folder"
fi
echo "$folder"
