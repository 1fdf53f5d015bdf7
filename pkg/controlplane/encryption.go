package controlplane

import (
	"encoding/base64"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"

	"quorate.dev/quorate/pkg/datadir"
)

// writeEncryptionConfig lets every API server read Secrets in both forms, so
// that --secrets-encryption can be changed one server at a time. The first provider writes.
func (c ControlPlane) writeEncryptionConfig(key []byte) error {
	providers := []apiserverv1.ProviderConfiguration{
		{Identity: &apiserverv1.IdentityConfiguration{}},
		{Secretbox: &apiserverv1.SecretboxConfiguration{Keys: []apiserverv1.Key{{Name: "quorate", Secret: base64.StdEncoding.EncodeToString(key)}}}},
	}
	if c.cfg.SecretsEncryption {
		slices.Reverse(providers)
	}
	return datadir.WriteJSON(c.dir.EncryptionConfig(), apiserverv1.EncryptionConfiguration{
		TypeMeta:  metav1.TypeMeta{APIVersion: apiserverv1.SchemeGroupVersion.String(), Kind: "EncryptionConfiguration"},
		Resources: []apiserverv1.ResourceConfiguration{{Resources: []string{"secrets"}, Providers: providers}},
	})
}
