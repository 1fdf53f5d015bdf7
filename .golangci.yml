version: "2"

run:
  build-tags: [bench, conformance, mutants, vm]
  # Wait for another run on this machine instead of failing.
  allow-serial-runners: true

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - misspell
    - nilerr
    - nolintlint
    - nosprintfhostport
    - revive
    - unconvert
    - usestdlibvars

  exclusions:
    presets: [std-error-handling]

  settings:
    nolintlint:
      require-explanation: true
      require-specific: true

    revive:
      rules:
        - name: exported
          arguments: [disableStutteringCheck]
        - name: package-comments
        - name: error-return
        - name: indent-error-flow
        - name: receiver-naming

    depguard:
      rules:
        kubernetes-servers:
          list-mode: lax
          files: ["!**/cmd/upstream/*.go"]
          deny:
            - pkg: k8s.io/kubernetes
              desc: only cmd/upstream may import it, so that the rest builds in seconds
        # Imports run one way, as docs/architecture.md shows. Each domain is denied those that it does not stand on.
        no-commands:
          list-mode: lax
          files: ["${base-path}/pkg/**"]
          deny: [{pkg: quorate.dev/quorate/cmd}]
        base:
          list-mode: lax
          files: ["${base-path}/pkg/base/**"]
          deny:
            - pkg: quorate.dev/quorate/pkg/apis
            - pkg: quorate.dev/quorate/pkg/pki
            - pkg: quorate.dev/quorate/pkg/etcd
            - pkg: quorate.dev/quorate/pkg/kube
            - pkg: quorate.dev/quorate/pkg/cluster
            - pkg: quorate.dev/quorate/pkg/membership
            - pkg: quorate.dev/quorate/pkg/backup
            - pkg: quorate.dev/quorate/pkg/addons
            - pkg: quorate.dev/quorate/pkg/rollout
            - pkg: quorate.dev/quorate/pkg/recovery
            - pkg: quorate.dev/quorate/pkg/availability
            - pkg: quorate.dev/quorate/pkg/daemon
        apis:
          list-mode: lax
          files: ["${base-path}/pkg/apis/**"]
          deny:
            - pkg: quorate.dev/quorate/pkg/base
            - pkg: quorate.dev/quorate/pkg/pki
            - pkg: quorate.dev/quorate/pkg/etcd
            - pkg: quorate.dev/quorate/pkg/kube
            - pkg: quorate.dev/quorate/pkg/cluster
            - pkg: quorate.dev/quorate/pkg/membership
            - pkg: quorate.dev/quorate/pkg/backup
            - pkg: quorate.dev/quorate/pkg/addons
            - pkg: quorate.dev/quorate/pkg/rollout
            - pkg: quorate.dev/quorate/pkg/recovery
            - pkg: quorate.dev/quorate/pkg/availability
            - pkg: quorate.dev/quorate/pkg/daemon
        pki:
          list-mode: lax
          files: ["${base-path}/pkg/pki/**"]
          deny:
            - pkg: quorate.dev/quorate/pkg/etcd
            - pkg: quorate.dev/quorate/pkg/kube
            - pkg: quorate.dev/quorate/pkg/cluster
            - pkg: quorate.dev/quorate/pkg/membership
            - pkg: quorate.dev/quorate/pkg/backup
            - pkg: quorate.dev/quorate/pkg/addons
            - pkg: quorate.dev/quorate/pkg/rollout
            - pkg: quorate.dev/quorate/pkg/recovery
            - pkg: quorate.dev/quorate/pkg/availability
            - pkg: quorate.dev/quorate/pkg/daemon
        etcd:
          list-mode: lax
          files: ["${base-path}/pkg/etcd/**"]
          deny:
            - pkg: quorate.dev/quorate/pkg/kube
            - pkg: quorate.dev/quorate/pkg/cluster
            - pkg: quorate.dev/quorate/pkg/membership
            - pkg: quorate.dev/quorate/pkg/backup
            - pkg: quorate.dev/quorate/pkg/addons
            - pkg: quorate.dev/quorate/pkg/rollout
            - pkg: quorate.dev/quorate/pkg/recovery
            - pkg: quorate.dev/quorate/pkg/availability
            - pkg: quorate.dev/quorate/pkg/daemon
        kube:
          list-mode: lax
          files: ["${base-path}/pkg/kube/**"]
          deny:
            - pkg: quorate.dev/quorate/pkg/cluster
            - pkg: quorate.dev/quorate/pkg/membership
            - pkg: quorate.dev/quorate/pkg/backup
            - pkg: quorate.dev/quorate/pkg/addons
            - pkg: quorate.dev/quorate/pkg/rollout
            - pkg: quorate.dev/quorate/pkg/recovery
            - pkg: quorate.dev/quorate/pkg/availability
            - pkg: quorate.dev/quorate/pkg/daemon
        cluster:
          list-mode: lax
          files: ["${base-path}/pkg/cluster/**"]
          deny:
            - pkg: quorate.dev/quorate/pkg/membership
            - pkg: quorate.dev/quorate/pkg/backup
            - pkg: quorate.dev/quorate/pkg/addons
            - pkg: quorate.dev/quorate/pkg/rollout
            - pkg: quorate.dev/quorate/pkg/recovery
            - pkg: quorate.dev/quorate/pkg/availability
            - pkg: quorate.dev/quorate/pkg/daemon
        membership:
          list-mode: lax
          files: ["${base-path}/pkg/membership/**"]
          deny:
            - pkg: quorate.dev/quorate/pkg/backup
            - pkg: quorate.dev/quorate/pkg/addons
            - pkg: quorate.dev/quorate/pkg/rollout
            - pkg: quorate.dev/quorate/pkg/recovery
            - pkg: quorate.dev/quorate/pkg/availability
            - pkg: quorate.dev/quorate/pkg/daemon
        backup:
          list-mode: lax
          files: ["${base-path}/pkg/backup/**"]
          deny:
            - pkg: quorate.dev/quorate/pkg/membership
            - pkg: quorate.dev/quorate/pkg/addons
            - pkg: quorate.dev/quorate/pkg/rollout
            - pkg: quorate.dev/quorate/pkg/recovery
            - pkg: quorate.dev/quorate/pkg/availability
            - pkg: quorate.dev/quorate/pkg/daemon
        addons:
          list-mode: lax
          files: ["${base-path}/pkg/addons/**"]
          deny:
            - pkg: quorate.dev/quorate/pkg/membership
            - pkg: quorate.dev/quorate/pkg/backup
            - pkg: quorate.dev/quorate/pkg/rollout
            - pkg: quorate.dev/quorate/pkg/recovery
            - pkg: quorate.dev/quorate/pkg/availability
            - pkg: quorate.dev/quorate/pkg/daemon
        rollout:
          list-mode: lax
          files: ["${base-path}/pkg/rollout/**"]
          deny:
            - pkg: quorate.dev/quorate/pkg/backup
            - pkg: quorate.dev/quorate/pkg/addons
            - pkg: quorate.dev/quorate/pkg/recovery
            - pkg: quorate.dev/quorate/pkg/availability
            - pkg: quorate.dev/quorate/pkg/daemon
        recovery:
          list-mode: lax
          files: ["${base-path}/pkg/recovery/**"]
          deny:
            - pkg: quorate.dev/quorate/pkg/membership
            - pkg: quorate.dev/quorate/pkg/rollout
            - pkg: quorate.dev/quorate/pkg/availability
            - pkg: quorate.dev/quorate/pkg/daemon
        availability:
          list-mode: lax
          files: ["${base-path}/pkg/availability/**"]
          deny:
            - pkg: quorate.dev/quorate/pkg/membership
            - pkg: quorate.dev/quorate/pkg/backup
            - pkg: quorate.dev/quorate/pkg/addons
            - pkg: quorate.dev/quorate/pkg/rollout
            - pkg: quorate.dev/quorate/pkg/recovery
            - pkg: quorate.dev/quorate/pkg/daemon
        # Strict: whatever is not listed, and so all I/O, is refused.
        pure-membership:
          list-mode: strict
          files: ["**/pkg/{etcd/quorum,rollout/restart}/*.go", "!$test"]
          allow:
            - cmp$
            - errors$
            - fmt$
            - iter$
            - maps$
            - net/netip$
            - regexp$
            - slices$
            - strconv$
            - strings$
            - time$
            - quorate.dev/quorate/pkg/apis/names$
            - quorate.dev/quorate/pkg/etcd/quorum$
        # The same for the other deciders. They may name the types of packages that do I/O.
        pure-deciders:
          list-mode: strict
          files: ["**/pkg/{etcd/aside,cluster/epoch,recovery/resetplan,membership/own/ownplan}/*.go", "!$test"]
          allow:
            - cmp$
            - errors$
            - fmt$
            - reflect$
            - slices$
            - strings$
            - time$
            - quorate.dev/quorate/pkg/cluster/epoch$
            - quorate.dev/quorate/pkg/cluster/state$
            - quorate.dev/quorate/pkg/base/datadir$
            - quorate.dev/quorate/pkg/etcd/quorum$
            - quorate.dev/quorate/pkg/cluster/model$
            - quorate.dev/quorate/pkg/cluster/serverapi$
        # Every other decision is in a decide.go, which may name any type but has no means of I/O.
        pure-files:
          list-mode: lax
          files: ["**/pkg/**/decide.go", "**/pkg/cluster/model/*.go", "!$test"]
          deny:
            - pkg: context$
            - pkg: io
            - pkg: net$
            - pkg: net/http
            - pkg: os
            - pkg: syscall$
            - pkg: github.com/sirupsen/logrus
            - pkg: go.etcd.io/etcd/client
            - pkg: k8s.io/client-go/kubernetes
