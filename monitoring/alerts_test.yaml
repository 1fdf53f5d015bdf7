# Run by `make lint`, through `promtool test rules`. The clock starts at 0, so 8640000 is 100 days ahead.
rule_files: [alerts.yaml]
evaluation_interval: 30s

tests:
  - name: a healthy cluster with one restart raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="quorate", instance="a"}', values: 1+0x10 0 1+0x10}
      - {series: 'up{job="other", instance="x"}', values: 0+0x20}
      - {series: quorate_etcd_has_quorum, values: 1+0x20}
      - {series: quorate_etcd_nospace_alarm, values: 0+0x20}
      - {series: quorate_etcd_contents_differ, values: 0+0x20}
      - {series: 'quorate_server_member_impaired{node="a", reason="SlowDisk"}', values: 0+0x10 1 0+0x10}
      - {series: quorate_etcd_voters, values: 3+0x20}
      - {series: quorate_etcd_fault_tolerance, values: 1+0x10 0 1+0x10}
      - {series: 'quorate_etcd_member_healthy{member="a-1"}', values: 1+0x10 0 1+0x10}
      - {series: 'quorate_etcd_backup_ready{node="a", store="s"}', values: 1+0x20}
      - {series: 'quorate_etcd_backup_shortened{node="a", store="s"}', values: 0+0x20}
      - {series: 'quorate_server_program_healthy{node="a", program="kube-apiserver"}', values: 1+0x20}
      - {series: 'quorate_server_program_exits_total{node="a", program="kube-apiserver"}', values: 0+0x10 1+0x10}
      - {series: 'quorate_server_certificate_expiry_timestamp_seconds{node="a", certificate="c", kind="leaf"}', values: 3456000+0x20}
      - {series: 'quorate_server_certificate_expiry_timestamp_seconds{node="a", certificate="ca", kind="ca"}', values: 8640000+0x20}
      - {series: 'quorate_server_disk_free_bytes{node="a"}', values: 200+0x20}
      - {series: 'quorate_server_disk_reserve_bytes{node="a"}', values: 100+0x20}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="quorate", instance="b"}', values: 0+0x20}
      - {series: quorate_etcd_has_quorum, values: 0+0x20}
      - {series: quorate_etcd_nospace_alarm, values: 1+0x20}
      - {series: quorate_etcd_contents_differ, values: 1+0x20}
      - {series: 'quorate_server_member_impaired{node="a", reason="SlowDisk"}', values: 1+0x20}
      - {series: quorate_etcd_voters, values: 3+0x20}
      - {series: quorate_etcd_fault_tolerance, values: 0+0x20}
      - {series: 'quorate_etcd_member_healthy{member="b-1"}', values: 0+0x20}
      - {series: 'quorate_etcd_backup_ready{node="a", store="s"}', values: 0+0x20}
      - {series: 'quorate_etcd_backup_shortened{node="a", store="s"}', values: 1+0x20}
      - {series: 'quorate_etcd_backup_drill_result{node="a", store="s", result="Failed"}', values: 1+0x20}
      - {series: 'quorate_etcd_backup_drill_result{node="b", store="s", result="Skipped"}', values: 1+0x20}
      - {series: 'quorate_server_program_healthy{node="a", program="kube-apiserver"}', values: 0+0x20}
      - {series: 'quorate_server_program_exits_total{node="a", program="kube-apiserver"}', values: 0+1x20}
      - {series: 'quorate_server_certificate_expiry_timestamp_seconds{node="a", certificate="c", kind="leaf"}', values: 1728000+0x20}
      - {series: 'quorate_server_certificate_expiry_timestamp_seconds{node="a", certificate="ca", kind="ca"}', values: 6912000+0x20}
      - {series: 'quorate_server_disk_free_bytes{node="a"}', values: 50+0x20}
      - {series: 'quorate_server_disk_reserve_bytes{node="a"}', values: 100+0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="EtcdHasNoQuorum"}', value: 1}
          - {labels: '{alertname="EtcdIsOutOfSpace"}', value: 1}
          - {labels: '{alertname="EtcdMemberIsDown"}', value: 1}
          - {labels: '{alertname="EtcdMembersDiffer"}', value: 1}
          - {labels: '{alertname="EtcdMemberIsImpaired"}', value: 1}
          - {labels: '{alertname="EtcdBackupIsFailing"}', value: 1}
          - {labels: '{alertname="EtcdBackupIsShortened"}', value: 1}
          - {labels: '{alertname="EtcdBackupDrillFailed"}', value: 1}
          - {labels: '{alertname="EtcdBackupDrillCannotRun"}', value: 1}
          - {labels: '{alertname="EtcdCanTakeNoFailure"}', value: 1}
          - {labels: '{alertname="QuorateServerIsDown"}', value: 1}
          - {labels: '{alertname="QuorateHasNoAPIServer"}', value: 1}
          - {labels: '{alertname="QuorateProgramIsFailing"}', value: 1}
          - {labels: '{alertname="QuorateProgramKeepsExiting"}', value: 1}
          - {labels: '{alertname="QuorateCertificateIsNotRenewed"}', value: 1}
          - {labels: '{alertname="QuorateCAExpires"}', value: 1}
          - {labels: '{alertname="QuorateDiskIsLow"}', value: 1}

  - name: one API server that works is enough to keep it a warning
    interval: 1m
    input_series:
      - {series: quorate_etcd_has_quorum, values: 1+0x10}
      - {series: 'quorate_server_program_healthy{node="a", program="kube-apiserver"}', values: 1+0x10}
      - {series: 'quorate_server_program_healthy{node="b", program="kube-apiserver"}', values: 0+0x10}
    alert_rule_test:
      - {alertname: QuorateHasNoAPIServer, eval_time: 10m, exp_alerts: []}
      - alertname: QuorateProgramIsFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, node: b, program: kube-apiserver}
            exp_annotations: {summary: "kube-apiserver on b is in a crash loop, or fails its health check."}

  - name: silence from all servers counts as no quorum
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: [{labels: '{alertname="EtcdHasNoQuorum"}', value: 1}]
