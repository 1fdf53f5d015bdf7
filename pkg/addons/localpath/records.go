package localpath

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"quorate.dev/quorate/pkg/base/trash"
	"quorate.dev/quorate/pkg/kube"
)

const (
	// LabelRecord marks the ConfigMaps in kube-system that hold a Record. Its value is the version of their format.
	LabelRecord  = "quorate.dev/deleted-volume"
	recordFormat = "1"

	recordKey, purgeKey = "record", "purge"
	// maxRecords bounds those of one host, and maxRecordSize each one.
	maxRecords, maxRecordSize = 1000, 2048
)

// A Record is the cluster's copy of an entry in a host's trash. The host has the last word: deleting a Record erases nothing.
type Record struct {
	Node string `json:"node"`
	trash.Entry
	// Purge is set once an operator has asked for the folder to be erased.
	Purge bool `json:"purge,omitempty"`
}

func (r Record) name() string {
	return fmt.Sprintf("deleted-volume-%.10x", sha256.Sum256([]byte(r.Node+"/"+r.ID)))
}

// Same reports whether both are of one entry.
func (r Record) Same(other Record) bool { return r.Node == other.Node && r.ID == other.ID }

func parseRecords(maps []*corev1.ConfigMap) (records []Record) {
	for _, m := range maps {
		var r Record
		if m.Labels[LabelRecord] == recordFormat && json.Unmarshal([]byte(m.Data[recordKey]), &r) == nil && r.name() == m.Name {
			r.Purge = m.Data[purgeKey] == "true"
			records = append(records, r)
		}
	}
	return records
}

func hostsOfRecord(m *corev1.ConfigMap) (nodes []string) {
	for _, r := range parseRecords([]*corev1.ConfigMap{m}) {
		nodes = append(nodes, r.Node)
	}
	return nodes
}

// Records reads and writes those of a cluster.
type Records struct{ Core corev1client.ConfigMapsGetter }

func (rs Records) client() corev1client.ConfigMapInterface {
	return rs.Core.ConfigMaps(metav1.NamespaceSystem)
}

// List returns them, oldest first.
func (rs Records) List(ctx context.Context) ([]Record, error) {
	list, err := rs.client().List(ctx, metav1.ListOptions{LabelSelector: LabelRecord})
	if err != nil {
		return nil, fmt.Errorf("list the deleted volumes: %w", err)
	}
	var maps []*corev1.ConfigMap
	for i := range list.Items {
		maps = append(maps, &list.Items[i])
	}
	records := parseRecords(maps)
	slices.SortFunc(records, func(a, b Record) int { return cmp.Or(a.Deleted.Compare(b.Deleted), cmp.Compare(a.Volume, b.Volume)) })
	return records, nil
}

// Purge asks a Record's host to erase the folder. The Record goes once it has.
func (rs Records) Purge(ctx context.Context, r Record) error {
	_, err := rs.client().Patch(ctx, r.name(), types.MergePatchType, fmt.Appendf(nil, `{"data": {%q: "true"}}`, purgeKey), metav1.PatchOptions{})
	return kube.IgnoreNotFound(err)
}

// update makes a Node's Records, among those that are known, match what its host has reported.
func (rs Records) update(ctx context.Context, known []Record, node string, entries []trash.Entry) (err error) {
	missing := map[string]Record{}
	for _, e := range entries[:min(len(entries), maxRecords)] {
		missing[e.ID] = Record{Node: node, Entry: e}
	}
	for _, r := range known {
		if r.Node != node {
			continue
		} else if _, reported := missing[r.ID]; !reported {
			err = errors.Join(err, rs.remove(ctx, r))
		}
		delete(missing, r.ID)
	}
	for _, r := range missing {
		err = cmp.Or(err, rs.add(ctx, r))
	}
	return err
}

func (rs Records) add(ctx context.Context, r Record) error {
	text, err := json.Marshal(r)
	if err != nil || len(text) > maxRecordSize {
		return cmp.Or(err, fmt.Errorf("the host of Node %s reports a deleted volume in over %d bytes", r.Node, maxRecordSize))
	}
	_, err = rs.client().Create(ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: r.name(), Labels: map[string]string{LabelRecord: recordFormat}},
		Data:       map[string]string{recordKey: string(text)},
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

func (rs Records) remove(ctx context.Context, r Record) error {
	return kube.IgnoreNotFound(rs.client().Delete(ctx, r.name(), metav1.DeleteOptions{}))
}

func (c *Controller) records() Records { return Records{c.Kube.CoreV1()} }
