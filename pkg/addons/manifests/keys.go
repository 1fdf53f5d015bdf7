package manifests

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// A key stands for an object. It is a hash, so that those of the largest file fit into a record.
// The low bits come from the namespace, and the others from the group, the kind and the name.
type key uint64

const namespaceBits key = 1<<24 - 1

func keyOf(object *unstructured.Unstructured) key {
	hash := func(text string) key {
		sum := sha256.Sum256([]byte(text))
		return key(binary.BigEndian.Uint64(sum[:]))
	}
	name := hash(object.GroupVersionKind().GroupKind().String() + "/" + object.GetName())
	return name&^namespaceBits | hash(cmp.Or(object.GetNamespace(), metav1.NamespaceDefault))&namespaceBits
}

// keys is a sorted set.
type keys []key

func keysOf(objects []*unstructured.Unstructured) (set keys) {
	for _, object := range objects {
		set = append(set, keyOf(object))
	}
	return set.with(nil)
}

func (s keys) with(more keys) keys {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(s, more))))
}

func (s keys) without(others keys) (rest keys) {
	for _, k := range s {
		if !others.has(k) {
			rest = append(rest, k)
		}
	}
	return rest
}

func (s keys) has(k key) bool {
	_, found := slices.BinarySearch(s, k)
	return found
}

// matching returns the keys that stand for an object in the cluster. If it has no namespace, a file may still have given it any.
func (s keys) matching(live *unstructured.Unstructured) keys {
	first := keyOf(live)
	last := first
	if live.GetNamespace() == "" {
		first, last = first&^namespaceBits, first|namespaceBits
	}
	from, _ := slices.BinarySearch(s, first)
	to := from
	for to < len(s) && s[to] <= last {
		to++
	}
	return s[from:to]
}

func (s keys) holds(live *unstructured.Unstructured) bool { return len(s.matching(live)) > 0 }

// MarshalText writes eight bytes for each key, in base64.
func (s keys) MarshalText() ([]byte, error) {
	var packed []byte
	for _, k := range s {
		packed = binary.BigEndian.AppendUint64(packed, uint64(k))
	}
	return base64.StdEncoding.AppendEncode(nil, packed), nil
}

// UnmarshalText is the reverse of MarshalText.
func (s *keys) UnmarshalText(text []byte) error {
	packed, err := base64.StdEncoding.AppendDecode(nil, text)
	if err != nil || len(packed)%8 != 0 {
		return errors.New("its list of objects is damaged")
	}
	*s = nil
	for chunk := range slices.Chunk(packed, 8) {
		*s = append(*s, key(binary.BigEndian.Uint64(chunk)))
	}
	return nil
}
