# A Prometheus configuration for three servers. docs/health.md says where the three credential files come from.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  # quorate's own metrics, and etcd's. The alert rules and the dashboard expect this job name.
  - job_name: quorate
    scheme: https
    authorization: {credentials_file: metrics-token}
    tls_config: {ca_file: server-ca.crt}
    static_configs: [{targets: ["server-1:9345", "server-2:9345", "server-3:9345"]}]

  - job_name: kube-apiserver
    scheme: https
    authorization: {credentials_file: kubernetes-token}
    tls_config: {ca_file: server-ca.crt}
    static_configs: [{targets: ["server-1:6443", "server-2:6443", "server-3:6443"]}]

  - job_name: kube-controller-manager
    scheme: https
    authorization: {credentials_file: kubernetes-token}
    tls_config: {ca_file: server-ca.crt}
    static_configs: [{targets: ["server-1:10257", "server-2:10257", "server-3:10257"]}]

  - job_name: kube-scheduler
    scheme: https
    authorization: {credentials_file: kubernetes-token}
    tls_config: {ca_file: server-ca.crt}
    static_configs: [{targets: ["server-1:10259", "server-2:10259", "server-3:10259"]}]
