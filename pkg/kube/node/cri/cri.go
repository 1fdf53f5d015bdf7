// Package cri asks a host's container runtime what the kubelet cannot, or tells too late.
package cri

import (
	"context"
	"encoding/json"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/apimachinery/pkg/util/wait"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// UsesSystemd reports whether the containerd at a socket asks systemd for cgroups. The kubelet must do the
// same, and learns it by itself only from containerd 2.0 on. It is false for another runtime.
func UsesSystemd(ctx context.Context, socket string) (uses bool, err error) {
	conn, err := dial(socket)
	if err != nil {
		return false, err
	}
	defer func() { _ = conn.Close() }()
	// containerd takes connections before it has loaded its containers, and refuses calls until then.
	_ = wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		var status *runtimeapi.StatusResponse
		status, err = runtimeapi.NewRuntimeServiceClient(conn).Status(ctx, &runtimeapi.StatusRequest{Verbose: true})
		uses = systemdIn(status.GetInfo()["config"])
		return err == nil, nil
	})
	return uses, err
}

func dial(socket string) (*grpc.ClientConn, error) {
	// The default would wait up to two minutes before it finds a runtime that has restarted.
	soon := grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 2, MaxDelay: time.Second}, MinConnectTimeout: requestTimeout}
	return grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithConnectParams(soon))
}

func systemdIn(configJSON string) bool {
	var config struct {
		Containerd struct {
			DefaultRuntimeName string
			Runtimes           map[string]struct{ Options struct{ SystemdCgroup bool } }
		}
	}
	_ = json.Unmarshal([]byte(configJSON), &config) // another runtime has another form, or none
	return config.Containerd.Runtimes[config.Containerd.DefaultRuntimeName].Options.SystemdCgroup
}
