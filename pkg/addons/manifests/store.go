package manifests

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/registry"
)

const (
	// olderKinds is where release v0.1 keeps the kinds of each file's objects.
	olderKinds cluster.Table[[]schema.GroupVersionKind] = cluster.Prefix + "manifests/"

	// No manifest's name begins with a dot, so these keys are apart from those in olderKinds.
	prefix                        = cluster.Prefix + "manifests/."
	copies  cluster.Table[record] = prefix + "copies/"
	reports cluster.Table[report] = prefix + "servers/"

	requestTimeout = 3 * time.Second
)

// A report says that all of a server's copies are on record. It counts only while the server runs that release.
type report struct {
	ID      string `json:"id"`
	Version string `json:"version"`
}

// A survey is all records, as a quorum had them, with only the copies of the servers that are still in the cluster.
type survey struct {
	records
	revision  int64
	revisions map[string]int64
	// nodes holds the servers' names by their IDs.
	nodes map[string]string
	// unreported holds, by their names, the servers whose copies are not known, and what each would report.
	unreported map[string]report
}

func readSurvey(ctx context.Context, kv clientv3.KV) (survey, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	reply, err := kv.Get(ctx, prefix, clientv3.WithPrefix())
	if err != nil {
		return survey{}, fmt.Errorf("cannot read the other servers' copies: %w", err)
	}
	// Afterwards, so that each server with a copy has been registered.
	servers, err := registry.ReadServers(ctx, kv)
	if err != nil {
		return survey{}, err
	}
	s := survey{records{}, reply.Header.Revision, map[string]int64{}, map[string]string{}, map[string]report{}}
	for node, entry := range servers.Servers {
		s.nodes[entry.Value.ID], s.unreported[node] = node, report{entry.Value.ID, entry.Value.Version}
	}
	for _, kv := range reply.Kvs {
		if node, ok := strings.CutPrefix(string(kv.Key), string(reports)); ok {
			if r := (report{}); json.Unmarshal(kv.Value, &r) == nil && r == s.unreported[node] {
				delete(s.unreported, node)
			}
		} else if name, ok := strings.CutPrefix(string(kv.Key), string(copies)); ok {
			var r record
			if err := json.Unmarshal(kv.Value, &r); err != nil {
				return survey{}, fmt.Errorf("etcd key %s is damaged (%w); delete it", kv.Key, err)
			} else if r.Format > recordFormat {
				return survey{}, fmt.Errorf("etcd key %s is from a later release; upgrade this server", kv.Key)
			}
			s.records[name], s.revisions[name] = r.keeping(func(server string) bool { return s.nodes[server] != "" }), kv.ModRevision
		}
	}
	return s, nil
}

// unknown returns the names of the servers, but one, whose copies are not known.
func (s survey) unknown(but string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.unreported)), func(node string) bool { return node == s.nodes[but] })
}

// write replaces a record, unless another server has since the survey. It keeps the survey current.
func (s survey) write(ctx context.Context, kv clientv3.KV, name string, next record) error {
	before, _ := json.Marshal(s.records[name]) // a record always marshals
	after, _ := json.Marshal(next)
	if bytes.Equal(before, after) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	key := string(copies.At(name))
	reply, err := kv.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(key), "=", s.revisions[name])).Then(clientv3.OpPut(key, string(after))).Commit()
	if err != nil {
		return fmt.Errorf("etcd key %s: %w", key, err)
	} else if !reply.Succeeded {
		return cluster.ErrConflict
	}
	s.records[name], s.revisions[name] = next, reply.Header.Revision
	return nil
}
