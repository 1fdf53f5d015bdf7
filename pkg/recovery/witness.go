package recovery

import (
	"context"
	"errors"
	"fmt"

	"quorate.dev/quorate/pkg/backup/store"
	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/cluster/witness"
	"quorate.dev/quorate/pkg/cluster/witness/pairing"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// closePairing keeps the other of two voters from going on alone in the cluster that is to be replaced.
// It fails if that one has done so already, or may have.
func (h *host) closePairing(ctx context.Context, own identity.Stored, cluster quorum.ID) error {
	saved, err := witness.Load(h.folder)
	if err != nil {
		return fmt.Errorf("the other of two servers may have gone on alone (%w)", err)
	} else if saved == (pairing.Saved{}) {
		return nil
	}
	api, err := newClient(own.Secrets.Authorities)
	if err != nil {
		return err
	}
	client := witness.Client{API: api, Bucket: func(context.Context) (witness.Object, error) {
		settings := own.Stores(h.cfg.Backup)
		if recorded := h.recordedStores(identity.Fingerprint(own.Secrets.Authorities)); !settings.S3.Enabled && len(recorded) > 0 {
			settings = recorded[0]
		}
		return store.NewObject(settings.S3, witness.ObjectName(cluster))
	}}
	at := saved.Pairing.Witness
	switch err := pairing.Close(ctx, client.At(at), saved); {
	case errors.Is(err, pairing.ErrOutvoted):
		return fmt.Errorf("%s says that %w", at, err)
	case err != nil:
		return fmt.Errorf("%s cannot say whether the other server has gone on alone (%w)", at, err)
	}
	return nil
}
