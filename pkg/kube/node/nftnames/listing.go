package nftnames

import (
	"bytes"
	"encoding/json"
)

// withNames names the protocols in the keys of a listing's sets and maps. It leaves all else as it is,
// so it works on untyped JSON.
func withNames(listing []byte) ([]byte, error) {
	var all map[string][]map[string]map[string]any
	decoder := json.NewDecoder(bytes.NewReader(listing))
	decoder.UseNumber()
	if err := decoder.Decode(&all); err != nil {
		return nil, err
	}
	for _, entry := range all["nftables"] {
		for _, container := range []map[string]any{entry["set"], entry["map"]} {
			// Each of kube-proxy's keys with a protocol has a port too, so its type is a list.
			types, _ := container["type"].([]any)
			elements, _ := container["elem"].([]any)
			for _, element := range elements {
				nameIn(partsOfKey(element), types)
			}
		}
	}
	return json.Marshal(all)
}

func partsOfKey(element any) []any {
	if pair, ofMap := element.([]any); ofMap && len(pair) > 0 {
		element = pair[0]
	}
	key, _ := element.(map[string]any)
	if commented, ok := key["elem"].(map[string]any); ok {
		key, _ = commented["val"].(map[string]any)
	}
	parts, _ := key["concat"].([]any)
	return parts
}

func nameIn(parts, types []any) {
	for i := range min(len(parts), len(types)) {
		if number, _ := parts[i].(json.Number); types[i] == "inet_proto" && names[number.String()] != "" {
			parts[i] = names[number.String()]
		}
	}
}
