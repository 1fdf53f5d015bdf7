package k3s

import (
	"bytes"
	"context"
	"crypto/aes"
	"encoding/base64"
	"errors"
	"fmt"

	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"k8s.io/apiserver/pkg/storage/value"
	aesvalue "k8s.io/apiserver/pkg/storage/value/encrypt/aes"
	"k8s.io/apiserver/pkg/storage/value/encrypt/secretbox"
	"sigs.k8s.io/yaml"
)

// Encryption holds every key that a cluster's Secrets may be under.
type Encryption struct {
	// On is set if K3s encrypts what it writes.
	On   bool
	keys []value.PrefixTransformer
}

// Encryption reads the record's configuration. onDisk is a server's own file, if any, which during a rotation may have a key more.
func (b Bootstrap) Encryption(onDisk []byte) (e Encryption, err error) {
	for _, text := range [][]byte{b["EncryptionConfig"], onDisk} {
		var config apiserverv1.EncryptionConfiguration
		if yaml.Unmarshal(text, &config) != nil { // whose error may quote a key
			return e, errors.New("K3s's encryption-config.json is damaged; put back a server's copy")
		}
		for _, resource := range config.Resources {
			for i, p := range resource.Providers {
				e.On = e.On || i == 0 && p.Identity == nil
				if p.AESCBC != nil {
					e.add("aescbc", p.AESCBC.Keys, func(key [32]byte) value.Transformer {
						block, _ := aes.NewCipher(key[:]) // fails only for another size
						return aesvalue.NewCBCTransformer(block)
					})
				} else if p.Secretbox != nil {
					e.add("secretbox", p.Secretbox.Keys, secretbox.NewSecretboxTransformer)
				}
			}
		}
	}
	return e, nil
}

// add leaves out a key that is unusable. Decrypt names any Secret that needs it.
func (e *Encryption) add(provider string, keys []apiserverv1.Key, transformer func([32]byte) value.Transformer) {
	for _, key := range keys {
		if secret, err := base64.StdEncoding.DecodeString(key.Secret); err == nil && len(secret) == 32 {
			e.keys = append(e.keys, value.PrefixTransformer{Prefix: fmt.Appendf(nil, "k8s:enc:%s:v1:%s:", provider, key.Name), Transformer: transformer([32]byte(secret))})
		}
	}
}

// Decrypt returns a stored value as it would be without encryption, or false if it is under none of the keys.
func (e Encryption) Decrypt(stored []byte) ([]byte, bool) {
	if !bytes.HasPrefix(stored, []byte("k8s:enc:")) {
		return stored, true
	}
	// A key's name may hold colons, and CBC does not notice a wrong key. So each key whose name fits is tried.
	for _, key := range e.keys {
		if sealed, fits := bytes.CutPrefix(stored, key.Prefix); fits {
			plain, _, err := key.Transformer.TransformFromStorage(context.Background(), sealed, nil)
			if err == nil && (bytes.HasPrefix(plain, []byte("k8s\x00")) || bytes.HasPrefix(plain, []byte(`{"`))) {
				return plain, true
			}
		}
	}
	return nil, false
}
