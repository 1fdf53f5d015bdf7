package netpol

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/kube/node/cri"
)

// Sandboxes holds the addresses of the Pods that a runtime runs now.
type Sandboxes = map[cri.Pod][]netip.Addr

// podsAndNamespaces are copied only while a policy exists, as in a large cluster they are many.
type podsAndNamespaces struct {
	pods       kube.Cache[*corev1.Pod]
	namespaces kube.Cache[*corev1.Namespace]
}

func watchPolicies(ctx context.Context, client kubernetes.Interface, changed func()) kube.Cache[*networkingv1.NetworkPolicy] {
	return kube.Informer[*networkingv1.NetworkPolicy]{
		Client: client.NetworkingV1().RESTClient(), Resource: "networkpolicies",
		Trim: func(p *networkingv1.NetworkPolicy) *networkingv1.NetworkPolicy {
			return &networkingv1.NetworkPolicy{ObjectMeta: trimMeta(p.ObjectMeta), Spec: p.Spec}
		},
	}.Start(ctx, &networkingv1.NetworkPolicy{}, changed)
}

func watchPods(ctx context.Context, client kubernetes.Interface, changed func()) *podsAndNamespaces {
	return &podsAndNamespaces{
		pods: kube.Informer[*corev1.Pod]{
			Client: client.CoreV1().RESTClient(), Resource: "pods", Trim: trimPod,
			Same: func(a, b *corev1.Pod) bool {
				return a.UID == b.UID && maps.Equal(a.Labels, b.Labels) && a.Spec.NodeName == b.Spec.NodeName && equality.Semantic.DeepEqual(a.Status, b.Status)
			},
		}.Start(ctx, &corev1.Pod{}, changed),
		namespaces: kube.Informer[*corev1.Namespace]{
			Client: client.CoreV1().RESTClient(), Resource: "namespaces",
			Trim: func(n *corev1.Namespace) *corev1.Namespace {
				return &corev1.Namespace{ObjectMeta: trimMeta(n.ObjectMeta)}
			},
		}.Start(ctx, &corev1.Namespace{}, changed),
	}
}

func trimMeta(m metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: m.Name, Namespace: m.Namespace, UID: m.UID, ResourceVersion: m.ResourceVersion, Labels: m.Labels}
}

func trimPod(pod *corev1.Pod) *corev1.Pod {
	var ports []corev1.ContainerPort
	for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		for _, port := range container.Ports {
			if port.Name != "" {
				ports = append(ports, port)
			}
		}
	}
	trimmed := &corev1.Pod{
		ObjectMeta: trimMeta(pod.ObjectMeta),
		Spec:       corev1.PodSpec{NodeName: pod.Spec.NodeName, HostNetwork: pod.Spec.HostNetwork, Containers: []corev1.Container{{Ports: ports}}},
		Status:     corev1.PodStatus{Phase: pod.Status.Phase, PodIPs: pod.Status.PodIPs},
	}
	// The runtime knows a static Pod by another UID than the API does.
	trimmed.UID = cmp.Or(types.UID(pod.Annotations[corev1.MirrorPodAnnotationKey]), pod.UID)
	return trimmed
}

// viewOf takes a local Pod's addresses from the runtime. The API learns of them only once the Pod's first container
// runs, and after a reboot it still shows addresses that other Pods have now. starting is set if a local Pod has none yet.
func viewOf(node string, pods []*corev1.Pod, namespaces []*corev1.Namespace, sandboxes Sandboxes) (v View, starting bool) {
	v.Namespaces = map[string]labels.Set{}
	for _, namespace := range namespaces {
		v.Namespaces[namespace.Name] = namespace.Labels
	}
	for _, pod := range pods {
		if pod.Spec.HostNetwork || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		p := Pod{Namespace: pod.Namespace, Labels: pod.Labels, NamedPorts: pod.Spec.Containers[0].Ports, Local: pod.Spec.NodeName == node}
		if p.Local {
			p.IPs = sandboxes[cri.Pod{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}]
			starting = starting || len(p.IPs) == 0
		} else {
			for _, address := range pod.Status.PodIPs {
				if ip, err := netip.ParseAddr(address.IP); err == nil {
					p.IPs = append(p.IPs, ip.Unmap().WithZone(""))
				}
			}
		}
		v.Pods = append(v.Pods, p)
	}
	return v, starting
}
