package server

import (
	"context"

	"k8s.io/client-go/rest"

	"quorate.dev/quorate/pkg/cluster/encryption"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/kube"
)

// secretsAtStart returns how this server writes Secrets until it has read the cluster's record.
func (h *host) secretsAtStart() model.SecretsState {
	s := model.SecretsState{Flag: h.cfg.SecretsEncryption, Writes: encryption.Writes(h.id.Settings.SecretsEncryption)}
	if h.cfg.Disable.APIServer {
		s.Writes = model.NoAPIServer
	} else if h.plane.HasOwnEncryption() {
		s.Writes = model.EncryptionOwn
	}
	return s
}

// newEncryption takes credentials for any API server, whose Dial is not set.
func (h *host) newEncryption(api *rest.Config) (*encryption.Server, error) {
	hasLoaded, err := kube.EncryptionCheck(api)
	return encryption.NewServer(encryption.Values{
		Records: &h.cluster.Records, Known: h.cluster.Known,
		Settings: h.id.Settings, Start: h.secretsAtStart(), Remember: state.Open(h.dir).SetEncrypts,
		Configure: func(ctx context.Context, encrypts bool) (bool, error) {
			file, err := h.plane.WriteEncryptionConfig(h.id.Secrets.SecretsKeys(), encrypts)
			if err != nil {
				return false, err
			}
			return hasLoaded(ctx, h.self.API, file)
		},
	}), err
}

func (p *parts) storedSecrets() encryption.Secrets {
	return encryption.Secrets{Etcd: p.cluster.Etcd, API: p.kube.CoreV1()}
}
