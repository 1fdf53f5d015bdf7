#!/bin/sh
# Runs once, as process 1 of a new disk's first boot. It is the only place where a foreign disk's programs can run.
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin INITRD=No

if [ -d /debootstrap ]; then
	/debootstrap/debootstrap --second-stage
	rm -f /var/cache/apt/archives/*.deb
fi

echo '127.0.0.1 localhost' >/etc/hosts
: >/etc/resolv.conf
: >/etc/machine-id
rm -f /etc/hostname /var/lib/dbus/machine-id

# Only the test can reach a machine, so root logs in without a password.
passwd --delete root
mkdir -p /etc/dropbear
dropbearkey -t ed25519 -f /etc/dropbear/dropbear_ed25519_host_key
cat >/etc/systemd/system/dropbear.service <<UNIT
[Service]
ExecStart=/usr/sbin/dropbear -F -B
[Install]
WantedBy=multi-user.target
UNIT

# systemd applies presets at a machine's first boot. A test starts a firewall or Docker when it wants one.
mkdir -p /etc/systemd/system-preset
cat >/etc/systemd/system-preset/00-test.preset <<PRESET
enable dropbear.service
enable systemd-networkd.service
enable systemd-networkd-wait-online.service
enable systemd-network-generator.service
disable *
PRESET
systemctl preset-all
systemctl mask apt-daily.timer apt-daily-upgrade.timer serial-getty@.service getty@.service

rm /finish
sync
echo "The disk is ready"
