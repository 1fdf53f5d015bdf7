package rotation

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"quorate.dev/quorate/pkg/cluster/encryption"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/pki"
)

// EncryptionStatus says how Secrets are encrypted.
type EncryptionStatus struct {
	Phase   pki.KeyPhase                `json:"phase,omitempty"`
	Servers map[string]model.Encryption `json:"servers"`
	// Keys are the names of those that can be read. The first is the one that encrypts.
	Keys []string `json:"keys"`
	// Secrets counts those under each key.
	Secrets map[string]int `json:"secrets"`
	// Recorded is how far the cluster has come in encrypting them.
	Recorded encryption.Record `json:"recorded"`
}

func (r *Rotation) encryption(ctx context.Context, _ none) (s EncryptionStatus, err error) {
	secrets, err := r.Keys.Fresh(ctx)
	if err != nil {
		return s, err
	}
	s = EncryptionStatus{Phase: secrets.Ring.KeyPhase, Servers: map[string]model.Encryption{}, Recorded: r.Encryption.Record()}
	for _, key := range secrets.SecretsKeys() {
		s.Keys = append(s.Keys, key.Name)
	}
	servers, _, err := r.ask(ctx, nil, "")
	if err != nil {
		return s, err
	}
	for _, server := range servers {
		s.Servers[server.Node] = cmp.Or(server.Encryption, "unknown")
	}
	s.Secrets, err = r.Secrets.Count(ctx)
	return s, err
}

// reencrypt goes on for a while with the Secrets that are not under the present key.
func (r *Rotation) reencrypt(ctx context.Context, a pki.Authorities, encrypts bool) (done bool, message string) {
	if r.passSerial != a.Ring.Serial {
		r.pass, r.passSerial = encryption.Pass{}, a.Ring.Serial
	}
	done, err := r.Secrets.Rewrite(ctx, &r.pass, func(key string) bool {
		return slices.ContainsFunc(a.Ring.SpareKeys, func(k pki.SecretsKey) bool { return k.Name == key }) || (key == encryption.Plain && encrypts)
	})
	if err != nil {
		return false, err.Error()
	}
	return done, fmt.Sprintf("%d Secrets rewritten", r.pass.Rewritten)
}
