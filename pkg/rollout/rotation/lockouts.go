package rotation

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/golang-jwt/jwt/v5"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"
	"k8s.io/client-go/util/keyutil"

	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/pki/keyring"
)

// Lockouts is who still needs the old CAs, as far as the cluster can tell. Objects are named NAMESPACE/NAME.
type Lockouts struct {
	// Hosts do not have the new CAs.
	Hosts []string `json:"hosts,omitempty"`
	// Tokens are the Secrets with a service account token from the old key.
	Tokens []string `json:"tokens,omitempty"`
	// Pods were given a token and a CA before the rotation, and may not have read the new ones since.
	Pods []string `json:"pods,omitempty"`
}

func (r *Rotation) lockouts(ctx context.Context, _ none) (l Lockouts, err error) {
	secrets, err := r.Keys.Fresh(ctx)
	if err != nil {
		return l, err
	}
	if l.Hosts, err = r.hostsBehind(ctx, secrets.Authorities); err != nil {
		return l, err
	}
	if l.Tokens, err = r.oldTokens(ctx, secrets.ServiceAccountKey); err != nil {
		return l, fmt.Errorf("cannot list the Secrets: %w", err)
	}
	pods := pager.New(func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
		return r.Kube.CoreV1().Pods("").List(ctx, o)
	})
	err = pods.EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		if pod := object.(*corev1.Pod); mayHoldOldToken(pod, time.Unix(secrets.Ring.IssuedAt, 0)) {
			l.Pods = append(l.Pods, pod.Namespace+"/"+pod.Name)
		}
		return nil
	})
	return l, err
}

func (r *Rotation) hostsBehind(ctx context.Context, a pki.Authorities) ([]string, error) {
	hosts, err := r.agentsBehind(ctx, a, nil)
	if err != nil {
		return nil, err
	}
	servers, _, err := r.ask(ctx, a.Ring.Without, keyring.Digest(a))
	for _, e := range r.Cluster.Known().Servers {
		// One that the rotation has waited for has the new CAs, even if it is off now.
		if !slices.ContainsFunc(servers, func(s Server) bool { return s.Node == e.Node }) {
			hosts = append(hosts, e.Node)
		}
	}
	slices.Sort(hosts)
	return hosts, err
}

// oldTokens returns the Secrets whose token none of these keys has signed.
func (r *Rotation) oldTokens(ctx context.Context, keysPEM []byte) (names []string, err error) {
	list, err := r.Kube.CoreV1().Secrets("").List(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector("type", string(corev1.SecretTypeServiceAccountToken)).String(),
	})
	if err != nil {
		return nil, err
	}
	return notSignedBy(keysPEM, list.Items)
}

func notSignedBy(keysPEM []byte, secrets []corev1.Secret) (names []string, err error) {
	keys, err := keyutil.ParsePublicKeysPEM(keysPEM)
	if err != nil {
		return nil, err
	}
	for _, secret := range secrets {
		text := string(secret.Data[corev1.ServiceAccountTokenKey])
		_, err := jwt.Parse(text, func(*jwt.Token) (any, error) {
			var set jwt.VerificationKeySet
			for _, key := range keys {
				set.Keys = append(set.Keys, key)
			}
			return set, nil
		})
		if text != "" && err != nil {
			names = append(names, secret.Namespace+"/"+secret.Name)
		}
	}
	return names, nil
}

// mayHoldOldToken reports whether a Pod has a token, and a container that was running before a time.
func mayHoldOldToken(pod *corev1.Pod, before time.Time) bool {
	hasToken := slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.Projected != nil && slices.ContainsFunc(v.Projected.Sources, func(s corev1.VolumeProjection) bool { return s.ServiceAccountToken != nil })
	})
	return hasToken && slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), func(c corev1.ContainerStatus) bool {
		return c.State.Running != nil && !c.State.Running.StartedAt.After(before)
	})
}
