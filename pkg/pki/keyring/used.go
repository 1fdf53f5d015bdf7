package keyring

import (
	"crypto/x509"
	"fmt"
	"maps"
	"slices"

	"k8s.io/client-go/util/keyutil"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/listing"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/pki/token"
)

// publicDigests returns the digest of each public key, with the file that holds it.
func publicDigests(s pki.Signers) map[string]string {
	files := map[string][]byte{"service.key": s.ServiceAccountKey}
	for name, pair := range s.CAs {
		files[string(name)] = pki.FirstCert(pair.Cert)
	}
	digests := map[string]string{}
	for name, data := range files {
		keys, _ := keyutil.ParsePublicKeysPEM(data) // all have been validated
		for _, key := range keys {
			der, _ := x509.MarshalPKIXPublicKey(key)
			digests[token.Digest(string(der))] = name
		}
	}
	return digests
}

// withUsed returns the keys that a has had, its present ones and those of next.
func withUsed(a pki.Authorities, next pki.Signers) []string {
	used := slices.AppendSeq(slices.Clone(a.Ring.UsedKeys), maps.Keys(publicDigests(a.Signers())))
	return slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(used, maps.Keys(publicDigests(next))))))
}

// CheckUnused refuses keys that the cluster has had before, also under a new certificate or only in an
// aborted rotation. They may have been retired after a leak, and older keys and backups lead to them.
func CheckUnused(a pki.Authorities, next pki.Signers) error {
	var names []string
	for digest, name := range publicDigests(next) {
		if slices.Contains(a.Ring.UsedKeys, digest) {
			names = append(names, name)
		}
	}
	// Of the rotations that earlier releases made, only the server CAs are on record.
	if slices.Contains(a.CAHashes(), token.HashCA(next.CAs[datadir.ServerCA].Cert)) {
		names = append(names, string(datadir.ServerCA))
	}
	if len(names) == 0 {
		return nil
	}
	slices.Sort(names)
	return fmt.Errorf("this cluster has had the key of %s before, perhaps in an aborted rotation, and its backups hold that key; "+
		"give --path files with new keys, or leave it out", listing.Short(slices.Compact(names)))
}
