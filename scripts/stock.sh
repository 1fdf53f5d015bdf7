#!/usr/bin/env bash
# Usage: stock.sh DIR
# Builds upstream's own etcd and Kubernetes programs into DIR, as the benchmarks' baseline.
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

go build -ldflags '-s -w' -o "$1/etcd" go.etcd.io/etcd/server/v3
go build -ldflags '-s -w' -o "$1/" k8s.io/kubernetes/cmd/{kube-{apiserver,controller-manager,scheduler,proxy},kubelet}
