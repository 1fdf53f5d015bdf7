# Prometheus alert rules for one quorate cluster. For every alert, start with `quorate status` on a server.
groups:
  - name: quorate
    rules:
      - alert: EtcdHasNoQuorum
        expr: max(quorate_etcd_has_quorum) == 0 or absent(quorate_etcd_has_quorum)
        for: 30s
        labels: {severity: critical}
        annotations: {summary: "etcd has no quorum, or no server answers."}
      - alert: EtcdIsOutOfSpace
        expr: max(quorate_etcd_nospace_alarm) == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "etcd has reached its quota, and takes no writes."}
      - alert: EtcdMemberIsDown
        expr: max by (member) (quorate_etcd_member_healthy) == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Member {{ $labels.member }} fails its probes."}
      - alert: EtcdMembersDiffer
        expr: max(quorate_etcd_contents_differ) == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The members' contents differ, and quorate cannot heal that by itself."}
      - alert: EtcdMemberIsImpaired
        expr: max by (node, reason) (quorate_server_member_impaired) == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The member on {{ $labels.node }} is impaired: {{ $labels.reason }}."}
      - alert: EtcdBackupIsFailing
        expr: min by (node, store) (quorate_etcd_backup_ready) == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.node }} cannot back up to {{ $labels.store }}."}
      - alert: EtcdBackupIsShortened
        expr: max by (node, store) (quorate_etcd_backup_shortened) == 1
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.node }} gave up its oldest backups for disk space."}
      - alert: EtcdBackupDrillFailed
        expr: max by (node, store) (quorate_etcd_backup_drill_result{result="Failed"}) == 1
        labels: {severity: critical}
        annotations: {summary: "The backups of {{ $labels.node }} in {{ $labels.store }} failed their restore drill."}
      - alert: EtcdBackupDrillCannotRun
        expr: max by (node, store) (quorate_etcd_backup_drill_result{result="Skipped"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.node }} cannot rehearse a restore of {{ $labels.store }}."}
      - alert: EtcdCanTakeNoFailure
        expr: max(quorate_etcd_fault_tolerance) == 0 and max(quorate_etcd_voters) > 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "If one more voter fails, etcd loses its quorum."}
      - alert: QuorateServerIsDown
        expr: up{job="quorate"} == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The server at {{ $labels.instance }} does not answer."}
      - alert: QuorateHasNoAPIServer
        expr: max(quorate_server_program_healthy{program="kube-apiserver"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No Kubernetes API server works."}
      - alert: QuorateProgramIsFailing
        expr: min by (node, program) (quorate_server_program_healthy) == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.program }} on {{ $labels.node }} is in a crash loop, or fails its health check."}
      - alert: QuorateProgramKeepsExiting
        expr: max by (node, program) (increase(quorate_server_program_exits_total[30m])) > 5
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.program }} on {{ $labels.node }} has exited more than 5 times in 30 minutes."}
      - alert: QuorateCertificateIsNotRenewed
        expr: min by (node) (quorate_server_certificate_expiry_timestamp_seconds{kind="leaf"}) - time() < 30 * 86400
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A certificate on {{ $labels.node }} is unreadable, or has less than 30 days left."}
      - alert: QuorateCAExpires
        expr: min by (certificate) (quorate_server_certificate_expiry_timestamp_seconds{kind="ca"}) - time() < 90 * 86400
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The CA {{ $labels.certificate }} is unreadable on a server, or has less than 90 days left."}
      - alert: QuorateDiskIsLow
        expr: max by (node) (quorate_server_disk_reserve_bytes - quorate_server_disk_free_bytes) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The disk of {{ $labels.node }} has less free space than etcd needs."}
