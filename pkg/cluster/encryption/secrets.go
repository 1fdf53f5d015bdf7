package encryption

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"

	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/kube/objects"
)

const (
	secretsPrefix = "/registry/secrets/"
	// pageSize is small, as a Secret may hold a MiB.
	pageSize = 32
	// rewriteTime is how long the leader rewrites Secrets before it sees to its other work.
	rewriteTime = 2 * time.Second
)

// What stands for the name of a Secret's key, if it has none of the cluster's.
const (
	Plain   = "none"
	Foreign = "other"
)

// Secrets finds out from etcd which key each Secret is under, and rewrites them through the API.
type Secrets struct {
	Etcd clientv3.KV
	API  corev1.SecretsGetter
}

// Count returns the number of Secrets under each key.
func (s Secrets) Count(ctx context.Context) (counts map[string]int, err error) {
	counts = map[string]int{}
	for from := secretsPrefix; err == nil && from != ""; {
		from, err = s.scan(ctx, from, func(_, key string) { counts[key]++ })
	}
	return counts, err
}

// scan visits a page of Secrets, each as NAMESPACE/NAME with its key. It returns where the next page begins, or "" after the last.
func (s Secrets) scan(ctx context.Context, from string, visit func(secret, key string)) (next string, err error) {
	quick, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	page, err := s.Etcd.Get(quick, from, clientv3.WithRange(clientv3.GetPrefixRangeEnd(secretsPrefix)), clientv3.WithLimit(pageSize))
	if err != nil {
		return from, fmt.Errorf("cannot list the Secrets: %w", err)
	}
	for _, kv := range page.Kvs {
		key, _ := objects.KeyOf(kv.Value)
		if key == "" && objects.IsEncrypted(kv.Value) {
			key = Foreign
		}
		visit(strings.TrimPrefix(string(kv.Key), secretsPrefix), cmp.Or(key, Plain))
		if page.More {
			next = string(kv.Key) + "\x00"
		}
	}
	return next, nil
}

// A Pass is how far the rewriting of all Secrets has come. The zero value is the beginning.
type Pass struct {
	// Rewritten counts the Secrets over all rounds.
	Rewritten int
	from      string
	// dirty is set if this round has found one to rewrite.
	dirty bool
}

// Rewrite goes on for a while with the Secrets whose key is outdated. It is done after a whole
// round that has found none. One that cannot be rewritten does not hold up the others.
func (s Secrets) Rewrite(ctx context.Context, p *Pass, outdated func(key string) bool) (done bool, failure error) {
	visit := func(secret, key string) {
		if !outdated(key) {
			return
		}
		p.dirty = true
		if err := s.rewrite(ctx, secret); err == nil {
			p.Rewritten++
		} else if failure == nil {
			failure = fmt.Errorf("cannot rewrite Secret %s: %w", secret, err)
		}
	}
	for end := time.Now().Add(rewriteTime); time.Now().Before(end); {
		var err error
		if p.from, err = s.scan(ctx, cmp.Or(p.from, secretsPrefix), visit); err != nil {
			return false, err
		}
		if p.from == "" {
			done, p.dirty = !p.dirty, false
			break
		}
	}
	return done, failure
}

// rewrite changes nothing in a Secret. The API server stores it all the same, because its key is not the first.
func (s Secrets) rewrite(ctx context.Context, secret string) error {
	namespace, name, _ := strings.Cut(secret, "/")
	client := s.API.Secrets(namespace)
	return kube.IgnoreNotFound(retry.RetryOnConflict(retry.DefaultRetry, func() error {
		object, err := client.Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			_, err = client.Update(ctx, object, metav1.UpdateOptions{})
		}
		return err
	}))
}
