package cri

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// StopPods gives all containers some time to end, and then stops their Pods.
func (r *Runtime) StopPods(ctx context.Context, grace time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, grace+2*time.Minute)
	defer cancel()
	client := runtimeapi.NewRuntimeServiceClient(r)
	containers, err := client.ListContainers(ctx, &runtimeapi.ListContainersRequest{})
	if err != nil {
		return err
	}
	var stopping errgroup.Group
	for _, c := range containers.Containers {
		stopping.Go(func() error {
			_, err := client.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: c.Id, Timeout: int64(grace.Seconds())})
			return err
		})
	}
	if err := stopping.Wait(); err != nil {
		return err
	}
	pods, err := client.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
	for _, pod := range pods.GetItems() {
		// Its network plugin may have gone with K3s. The kubelet tries again.
		_, _ = client.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: pod.Id})
	}
	return err
}
