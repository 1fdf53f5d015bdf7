package controlplane

import (
	"encoding/base64"
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/pki"
)

// ReloadEncryptionFlag has an API server follow the file that WriteEncryptionConfig writes.
const ReloadEncryptionFlag = "encryption-provider-config-automatic-reload"

// WriteEncryptionConfig writes the API server's, and returns the file's contents.
func (c ControlPlane) WriteEncryptionConfig(keys []pki.SecretsKey, encrypts bool) ([]byte, error) {
	data, err := json.Marshal(EncryptionConfig(keys, encrypts))
	if err != nil {
		return nil, err
	}
	return data, datadir.WriteFile(c.dir.EncryptionConfig(), data, 0o600)
}

// EncryptionConfig lets an API server read Secrets in plain and under each key, so that the keys
// and --secrets-encryption can be changed one server at a time. If it encrypts, it uses the first key.
func EncryptionConfig(keys []pki.SecretsKey, encrypts bool) apiserverv1.EncryptionConfiguration {
	box := &apiserverv1.SecretboxConfiguration{}
	for _, key := range keys {
		box.Keys = append(box.Keys, apiserverv1.Key{Name: key.Name, Secret: base64.StdEncoding.EncodeToString(key.Secret)})
	}
	providers := []apiserverv1.ProviderConfiguration{{Identity: &apiserverv1.IdentityConfiguration{}}, {Secretbox: box}}
	if encrypts { // the first provider writes
		slices.Reverse(providers)
	}
	return apiserverv1.EncryptionConfiguration{
		TypeMeta:  metav1.TypeMeta{APIVersion: apiserverv1.SchemeGroupVersion.String(), Kind: "EncryptionConfiguration"},
		Resources: []apiserverv1.ResourceConfiguration{{Resources: []string{"secrets"}, Providers: providers}},
	}
}

// HasOwnEncryption reports whether the operator has replaced that configuration.
func (c ControlPlane) HasOwnEncryption() bool {
	_, given := byName(c.cfg.Args.APIServer)["encryption-provider-config"]
	return given
}
