package recovery

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/failpoint"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/clustercopy"
	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/cluster/witness"
	"quorate.dev/quorate/pkg/etcd/offline"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/pki/keyring"
	"quorate.dev/quorate/pkg/recovery/resetplan"
)

// makeCopy makes a database that of a separate cluster. With keys of its own, it can neither
// reach its source nor be reached by it, whatever either is later told to do.
func (h *host) makeCopy(source cluster.Sealed, from database) error {
	own, err := copyOf(source, time.Now())
	if err != nil {
		return err
	}
	file, revision, err := h.withSecrets(from, own, func(db *offline.DB) error {
		return cmp.Or(clustercopy.Isolate(db), forgetHosts(db, belongsToSource))
	})
	if err != nil {
		return err
	}
	defer file.Close()
	return h.replaceIdentity(func() error {
		if err := h.saveSecrets(own.Secrets); err != nil {
			return err
		}
		failpoint.Reach("restore-keys")
		server := state.Server{Node: h.cfg.Name, Settings: own.Settings, Copied: true}
		// Until the first start, commands would otherwise go by the config file, and so to the source's stores.
		stores := identity.Stored{Server: server, Secrets: own.Secrets}.Stores(h.cfg.Backup)
		if err := cmp.Or(datadir.WriteJSON(h.dir.BackupSettings(), stores), h.setAsideStaticPods()); err != nil {
			return err
		}
		return h.replaceCluster(server, resetplan.History{}, database{file.Path(), revision})
	})
}

// setAsideStaticPods keeps the kubelet on a cloned disk from running them, which it does without asking an API server.
func (h *host) setAsideStaticPods() error {
	folder := h.dir.Agent("pod-manifests")
	if entries, _ := os.ReadDir(folder); len(entries) == 0 {
		return nil
	}
	aside := fmt.Sprintf("%s.source-%d", folder, time.Now().UnixNano())
	if err := datadir.Rename(folder, aside); err != nil {
		return err
	}
	h.say("This host's static Pods are now in %s. Move back those that the copy should run.", aside)
	return nil
}

// copyOf returns new secrets for a copy. Only the keys that its Secrets are encrypted with stay.
func copyOf(source cluster.Sealed, now time.Time) (cluster.Sealed, error) {
	authorities, err := pki.NewAuthorities(now)
	if err != nil {
		return cluster.Sealed{}, err
	}
	// As after a rotation, the source's tokens admit nobody and may stay in the server's flags.
	tokens := identity.AllRotated(source.Secrets.Tokens)
	settings := source.Settings
	settings.CopyOf = identity.Fingerprint(source.Secrets.Authorities)
	return cluster.Sealed{Secrets: model.Secrets{Authorities: keyring.ForCopy(*authorities, source.Secrets.Authorities), Tokens: tokens}, Settings: settings}, nil
}

// belongsToSource reports whether a key leads to the source's hosts, or trusts them.
// With the agents' Nodes in it, the copy's Pod network would be routed to the source's Pods.
func belongsToSource(key string) bool {
	return slices.Contains([]string{
		string(cluster.EpochRecord), string(witness.Entry),
		"/registry/services/endpoints/default/kubernetes", "/registry/endpointslices/default/kubernetes",
		"/registry/configmaps/kube-system/extension-apiserver-authentication",
	}, key) || slices.ContainsFunc([]string{
		cluster.AgentsPrefix, cluster.AgentReportsPrefix, "/registry/minions/", "/registry/csinodes/", "/registry/leases/kube-node-lease/",
	}, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}
