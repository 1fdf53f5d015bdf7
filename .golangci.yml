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
        imports-point-down:
          list-mode: lax
          files: ["${base-path}/pkg/**", "${base-path}/internal/**"]
          deny:
            - pkg: quorate.dev/quorate/cmd
              desc: cmd imports pkg, never the reverse
        # Strict: whatever is not listed, and so all I/O, is refused.
        pure-membership:
          list-mode: strict
          files: ["**/pkg/membership/*.go", "!$test"]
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
        # The same for the other deciders. They may name the types of packages that do I/O.
        pure-deciders:
          list-mode: strict
          files: ["**/internal/{aside,epoch,resetplan,seatplan}/*.go", "!$test"]
          allow:
            - cmp$
            - errors$
            - fmt$
            - reflect$
            - slices$
            - strings$
            - time$
            - quorate.dev/quorate/internal/epoch$
            - quorate.dev/quorate/internal/state$
            - quorate.dev/quorate/pkg/datadir$
            - quorate.dev/quorate/pkg/membership$
            - quorate.dev/quorate/pkg/serverapi$
