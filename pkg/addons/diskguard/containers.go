package diskguard

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"github.com/sirupsen/logrus"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	kubelettypes "k8s.io/kubelet/pkg/types"

	"quorate.dev/quorate/pkg/kube/node/cri"
)

const runtimeTimeout = 10 * time.Second

// A place is a path inside a file system, which is the same through any link or bind mount.
type place struct {
	major, minor int
	path         string
}

func placeOf(path string, mounts []*mountinfo.Info) (p place) {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return p
	}
	longest := -1
	for _, m := range mounts { // a later mount hides an earlier one
		if point := strings.TrimSuffix(m.Mountpoint, "/"); contains(point, path) && len(point) >= longest {
			longest, p = len(point), place{m.Major, m.Minor, filepath.Join(m.Root, path[len(point):])}
		}
	}
	return p
}

func (p place) contains(other place) bool {
	return p.path != "" && p.major == other.major && p.minor == other.minor && contains(p.path, other.path)
}

// containers stops those that write to a folder. It asks the runtime, which answers while the cluster is down too.
type containers struct {
	socket  string
	runtime *cri.Runtime
	// writable holds what each running container may write to, by its ID, and places what the held folders are.
	writable map[string][]place
	places   map[string]place
}

// stop kills the running containers that may write to any of the folders, and returns the Pods of those that are held.
func (c *containers) stop(ctx context.Context, held, interrupted []string) (pods []corev1.ObjectReference, err error) {
	folders := slices.Concat(held, interrupted)
	if len(folders) == 0 {
		c.close()
		return nil, nil
	}
	if c.runtime == nil {
		runtime, err := cri.Connect(c.socket)
		if err != nil {
			return nil, err
		}
		c.runtime, c.places = runtime, map[string]place{}
	}
	ctx, cancel := context.WithTimeout(ctx, runtimeTimeout)
	defer cancel()
	client := runtimeapi.NewRuntimeServiceClient(c.runtime)
	running := &runtimeapi.ContainerFilter{State: &runtimeapi.ContainerStateValue{State: runtimeapi.ContainerState_CONTAINER_RUNNING}}
	list, err := client.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: running})
	if err != nil {
		return nil, err
	}
	if err := c.learn(ctx, client, list.Containers, folders); err != nil {
		return nil, err
	}
	var stopping errgroup.Group
	for _, container := range list.Containers {
		writes := func(folder string) bool {
			return slices.ContainsFunc(c.writable[container.Id], c.places[folder].contains)
		}
		if !slices.ContainsFunc(folders, writes) {
			continue
		}
		pod := corev1.ObjectReference{
			APIVersion: "v1", Kind: "Pod", Namespace: container.Labels[kubelettypes.KubernetesPodNamespaceLabel],
			Name: container.Labels[kubelettypes.KubernetesPodNameLabel], UID: types.UID(container.Labels[kubelettypes.KubernetesPodUIDLabel]),
		}
		if slices.ContainsFunc(held, writes) {
			pods = append(pods, pod)
		} else {
			logrus.Warnf("Killing a container of Pod %s/%s: etcd's disk is filling fast, and its volume has yet to be measured", pod.Namespace, pod.Name)
		}
		stopping.Go(func() error { // without a grace period, in which it could take all that is left
			_, err := client.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: container.Id})
			return err
		})
	}
	return pods, stopping.Wait()
}

// learn finds the places of the containers and folders that are new.
func (c *containers) learn(ctx context.Context, client runtimeapi.RuntimeServiceClient, running []*runtimeapi.Container, folders []string) (err error) {
	var mounts []*mountinfo.Info
	locate := func(path string) place {
		if mounts == nil && err == nil {
			mounts, err = mountinfo.GetMounts(nil)
		}
		return placeOf(path, mounts)
	}
	for _, folder := range folders {
		if c.places[folder] == (place{}) {
			c.places[folder] = locate(folder)
		}
	}
	writable := map[string][]place{}
	for _, container := range running {
		places, known := c.writable[container.Id]
		if !known {
			reply, failure := client.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: container.Id})
			if failure != nil && status.Code(failure) != codes.NotFound {
				return errors.Join(err, failure)
			}
			for _, mount := range reply.GetStatus().GetMounts() {
				if !mount.Readonly {
					places = append(places, locate(mount.HostPath))
				}
			}
		}
		writable[container.Id] = places
	}
	if err == nil {
		c.writable = writable
	}
	return err
}

func (c *containers) close() {
	if c.runtime != nil {
		_ = c.runtime.Close()
	}
	*c = containers{socket: c.socket}
}
