package clustercopy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/registry"
	"quorate.dev/quorate/pkg/etcd/offline"
	"quorate.dev/quorate/pkg/kube/objects"
)

const vipPrefix = cluster.Prefix + "vip/"

// dropped holds the prefixes of the keys that a copy does without. A Pod that names its Node would run on any host
// with that name. An attachment that no Pod wants would have the CSI driver detach the disk from the source's Node.
var dropped = []string{"/registry/pods/", "/registry/volumeattachments/", vipPrefix, string(Record)}

// Isolate takes out of a database what would let a copy act on its source, and holds its workloads.
// It has to see the records of the source's servers.
func Isolate(db *offline.DB) error {
	state, changed := State{Held: true}, map[string][]byte{}
	var gone []string
	if err := db.Each(func(kv *mvccpb.KeyValue) error {
		key := string(kv.Key)
		state.SourceAddresses = append(state.SourceAddresses, addressesIn(key, kv.Value)...)
		if slices.ContainsFunc(dropped, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) {
			gone = append(gone, key)
		}
		kind, name, found := disposableAt(key)
		if !found {
			return nil
		} else if objects.IsEncrypted(kv.Value) {
			state.Encrypted = append(state.Encrypted, Object{kind.Resource, name})
			return nil
		}
		value, err := kind.retain(kv.Value)
		if err != nil {
			return fmt.Errorf("cannot keep the copy from deleting %s/%s: %w; delete that in the source, or copy an earlier point", kind.Resource, name, err)
		} else if value != nil {
			changed[key] = value
		}
		return nil
	}); err != nil {
		return err
	}
	err := db.Delete(gone)
	for _, key := range slices.Sorted(maps.Keys(changed)) {
		err = cmp.Or(err, db.Add(key, changed[key], 0))
	}
	slices.SortFunc(state.SourceAddresses, netip.Addr.Compare)
	state.SourceAddresses = slices.Compact(state.SourceAddresses)
	return cmp.Or(err, Record.Create(db, state))
}

// addressesIn returns those that a record shows to lead to the source's API. An --api-vip has no
// record while no server holds it, but is in each server's certificate.
func addressesIn(key string, value []byte) (addresses []netip.Addr) {
	var details registry.Details
	var earlier State
	switch {
	case key == string(Record) && json.Unmarshal(value, &earlier) == nil: // the source is a copy itself
		return earlier.SourceAddresses
	case strings.HasPrefix(key, vipPrefix):
		details.Hosts = []string{strings.TrimPrefix(key, vipPrefix)}
	case registry.IsServerKey(key):
		_ = json.Unmarshal(value, &details) // only one kind of these records has hosts
	}
	for _, host := range details.Hosts {
		if address, err := netip.ParseAddr(host); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}
