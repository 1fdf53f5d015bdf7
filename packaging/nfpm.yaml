# The deb. scripts/package.sh runs nfpm in a folder that holds every file named here.
name: quorate
arch: ${ARCH}
version: ${VERSION}
section: admin
priority: optional
maintainer: The quorate authors
license: Apache-2.0
description: |-
  Kubernetes in one binary, with an embedded etcd that looks after itself
  Holds the server, the agent and the witness, and a systemd unit for each.
depends: [ca-certificates, nftables]
recommends: [iproute2, kmod]
umask: 0o022
contents:
  - {src: quorate, dst: /usr/bin/quorate}
  - {src: quorate-killall.sh, dst: /usr/bin/quorate-killall.sh}
  - {src: quorate.service, dst: /usr/lib/systemd/system/quorate.service}
  - {src: quorate-agent.service, dst: /usr/lib/systemd/system/quorate-agent.service}
  - {src: quorate-witness.service, dst: /usr/lib/systemd/system/quorate-witness.service}
  - {src: LICENSE, dst: /usr/share/doc/quorate/copyright}
  - {src: THIRD-PARTY-NOTICES.txt, dst: /usr/share/doc/quorate/THIRD-PARTY-NOTICES.txt}
  - {src: manifest.json, dst: /usr/share/quorate/manifest.json}
  - {src: monitoring/*, dst: /usr/share/quorate/monitoring/}
  - {dst: /etc/quorate, type: dir, file_info: {mode: 0o755}}
scripts:
  postinstall: postinst
  preremove: prerm
  postremove: postrm
