//go:build bench

package bench

import (
	"fmt"
	"path"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes/scheme"

	"quorate.dev/quorate/tests/harness"
)

type object interface {
	metav1.Object
	runtime.Object
}

func copyName(number int) string { return fmt.Sprint("object-", number) }

// storeCopies writes numbered copies of a core object straight into etcd, which takes seconds where the API takes minutes.
// The model should come from the API, with its defaults and managed fields.
func storeCopies[T object](t *testing.T, s *harness.Server, resource string, model T, from, to int, vary func(int, T)) {
	// An API server expects a revision for each object: a watch that resumes would miss the rest of a batch.
	batch, workers := 1, 32
	if s.Role == harness.EtcdOnly {
		batch, workers = 100, 2
	}
	etcd := s.Etcd(t)
	encoder := scheme.Codecs.EncoderForVersion(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), corev1.SchemeGroupVersion)
	parallel(t, workers, (to-from+batch-1)/batch, func(n int) error {
		var puts []clientv3.Op
		for i := from + n*batch; i < to && len(puts) < batch; i++ {
			next := model.DeepCopyObject().(T)
			next.SetName(copyName(i))
			next.SetUID(uuid.NewUUID())
			next.SetResourceVersion("")
			vary(i, next)
			puts = append(puts, clientv3.OpPut(path.Join("/registry", resource, next.GetNamespace(), next.GetName()), runtime.EncodeOrDie(encoder, next)))
		}
		_, err := etcd.Txn(t.Context()).Then(puts...).Commit()
		return err
	})
}
