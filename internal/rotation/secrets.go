package rotation

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"quorate.dev/quorate/internal/objects"
	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/pki"
)

const (
	secretsPrefix = "/registry/secrets/"
	// pageSize is small, as a Secret may hold a MiB.
	pageSize = 32
	// rewriteTime is how long the leader rewrites Secrets before it sees to its other work.
	rewriteTime = 2 * time.Second
)

// The keys of EncryptionStatus.Secrets that name no key.
const (
	Plain   = "none"
	Foreign = "other"
)

// EncryptionStatus says how Secrets are encrypted.
type EncryptionStatus struct {
	Phase   pki.KeyPhase          `json:"phase,omitempty"`
	Servers map[string]Encryption `json:"servers"`
	// Keys are the names of those that can be read. The first is the one that encrypts.
	Keys []string `json:"keys"`
	// Secrets counts those under each key.
	Secrets map[string]int `json:"secrets"`
}

func (r *Rotation) encryption(ctx context.Context, _ none) (s EncryptionStatus, err error) {
	secrets, err := r.Keeper.Fresh(ctx)
	if err != nil {
		return s, err
	}
	s = EncryptionStatus{Phase: secrets.Ring.KeyPhase, Servers: map[string]Encryption{}, Secrets: map[string]int{}}
	for _, key := range secrets.SecretsKeys() {
		s.Keys = append(s.Keys, key.Name)
	}
	servers, _, err := r.ask(ctx, nil, "")
	for _, server := range servers {
		s.Servers[server.Node] = cmp.Or(server.Encryption, "unknown")
	}
	for from := secretsPrefix; err == nil && from != ""; {
		from, err = r.scan(ctx, from, func(_, key string) error {
			s.Secrets[key]++
			return nil
		})
	}
	return s, err
}

// scan visits a page of Secrets, each as NAMESPACE/NAME with its key. It returns where the next page begins, or "" after the last.
func (r *Rotation) scan(ctx context.Context, from string, visit func(secret, key string) error) (next string, err error) {
	quick, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	page, err := r.Cluster.Etcd.Get(quick, from, clientv3.WithRange(clientv3.GetPrefixRangeEnd(secretsPrefix)), clientv3.WithLimit(pageSize))
	if err != nil {
		return from, fmt.Errorf("cannot list the Secrets: %w", err)
	}
	for _, kv := range page.Kvs {
		key, _ := objects.KeyOf(kv.Value)
		if key == "" && objects.IsEncrypted(kv.Value) {
			key = Foreign
		}
		if err := visit(strings.TrimPrefix(string(kv.Key), secretsPrefix), cmp.Or(key, Plain)); err != nil {
			return string(kv.Key), err
		}
		if page.More {
			next = string(kv.Key) + "\x00"
		}
	}
	return next, nil
}

// A pass goes through all Secrets, and rewrites those that are not under the present key.
type pass struct {
	serial int64
	from   string
	// dirty is set if it has found one, and rewritten counts them over all passes.
	dirty     bool
	rewritten int
}

// reencrypt goes on for a while. It is done after a whole pass that has found nothing to rewrite.
func (r *Rotation) reencrypt(ctx context.Context, a pki.Authorities, encrypts bool) (done bool, message string) {
	p := &r.pass
	if p.serial != a.Ring.Serial {
		*p = pass{serial: a.Ring.Serial, from: secretsPrefix}
	}
	visit := func(secret, key string) error {
		if !slices.ContainsFunc(a.Ring.SpareKeys, func(k pki.SecretsKey) bool { return k.Name == key }) && (key != Plain || !encrypts) {
			return nil
		}
		p.dirty = true
		if err := r.rewrite(ctx, secret); err != nil {
			return fmt.Errorf("cannot rewrite Secret %s: %w", secret, err)
		}
		p.rewritten++
		return nil
	}
	for end := time.Now().Add(rewriteTime); time.Now().Before(end); {
		var err error
		if p.from, err = r.scan(ctx, p.from, visit); err != nil {
			return false, err.Error()
		}
		if p.from == "" {
			done, p.from, p.dirty = !p.dirty, secretsPrefix, false
			break
		}
	}
	return done, fmt.Sprintf("%d Secrets rewritten", p.rewritten)
}

// rewrite changes nothing in a Secret. The API server stores it all the same, because its key is not the first.
func (r *Rotation) rewrite(ctx context.Context, secret string) error {
	namespace, name, _ := strings.Cut(secret, "/")
	client := r.Kube.CoreV1().Secrets(namespace)
	return kube.IgnoreNotFound(retry.RetryOnConflict(retry.DefaultRetry, func() error {
		object, err := client.Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			_, err = client.Update(ctx, object, metav1.UpdateOptions{})
		}
		return err
	}))
}
