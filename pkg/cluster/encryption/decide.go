// Package encryption keeps Secrets encrypted in etcd, and so in its backups.
//
// A new cluster encrypts from its first write. One that has held Secrets in the clear goes through the stages of a
// [Record]: every API server begins to encrypt, the leader rewrites the Secrets, and the old values are erased from
// every member. No server restarts for it. Each stage is in etcd, so any leader can go on with it.
package encryption

import (
	"fmt"
	"slices"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/listing"
	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/cluster/model"
)

// A Stage is how far a cluster has come in encrypting its Secrets.
type Stage string

// The stages.
const (
	// Undecided is that of a cluster from an earlier release, and of one with an encryption-provider-config of its own.
	Undecided Stage = ""
	// Off is what the operator has asked for.
	Off Stage = "Off"
	// Rewriting lasts until every API server encrypts, and no Secret is left in the clear.
	Rewriting Stage = "Rewriting"
	// Erasing lasts until no member's database holds an old value.
	Erasing Stage = "Erasing"
	Done    Stage = "Done"
)

// Record is what a cluster has decided.
type Record struct {
	Stage Stage `json:"stage"`
	// Revision is, while Erasing, one from which on every Secret is encrypted. Once Done, it is the
	// first that no member held together with an old value, or zero if there has never been one.
	Revision int64 `json:"revision,omitempty"`
}

// Or returns the record of a cluster, given what etcd holds. One that has always encrypted needs none there.
func (r Record) Or(settings config.Shared) Record {
	if r.Stage == Undecided && settings.FoundedEncrypting {
		return Record{Stage: Done}
	}
	return r
}

// Encrypts reports whether the cluster does. before is the answer while that is undecided.
func (r Record) Encrypts(before bool) bool {
	if r.Stage == Undecided {
		return before
	}
	return r.Stage != Off
}

// ReadableBefore returns the revision before which backups may hold Secrets in the clear, once that is known.
func (r Record) ReadableBefore() int64 {
	if r.Stage != Done {
		return 0
	}
	return r.Revision
}

// servers sorts the Nodes of a cluster's servers by what their entries say.
type servers struct {
	// older run an earlier release, or may still go back to one.
	older []string
	// own have an encryption-provider-config of their own, and plain do not encrypt, or do not say.
	own, plain []string
	// on and off have that --secrets-encryption. Of those that run an API server, willing lack the latter.
	on, off, willing []string
}

func sortServers(entries []model.Server) (s servers) {
	for _, e := range entries {
		add := func(list *[]string, belongs bool) {
			if belongs {
				*list = append(*list, e.Node)
			}
		}
		add(&s.older, e.Secrets.Writes == "" || e.OnTrial)
		add(&s.own, e.Secrets.Writes == model.EncryptionOwn)
		add(&s.plain, e.Secrets.Writes == model.EncryptionOff || (e.Secrets.Writes == "" && e.API != ""))
		add(&s.on, e.Secrets.Flag == config.On)
		add(&s.off, e.Secrets.Flag == config.Off)
		add(&s.willing, e.Secrets.Flag != config.Off && e.API != "")
	}
	return s
}

// next returns what the record should be with these servers. The work of a stage, and the step after it, are the leader's.
func (r Record) next(s servers) Record {
	encrypts := r.Encrypts(false)
	switch {
	case len(s.off) > 0 && (r.Stage == Undecided || (len(s.willing) == 0 && len(s.older) == 0)):
		// One server's flag keeps a cluster from beginning, but it takes all to end what has begun.
		return Record{Stage: Off}
	case encrypts && len(s.plain)+len(s.own) > 0:
		return Record{Stage: Rewriting}
	case encrypts, len(s.older)+len(s.own)+len(s.off) > 0, r.Stage == Off && len(s.on) == 0:
		return r
	}
	return Record{Stage: Rewriting}
}

// allEncrypt reports whether no server can write a Secret in the clear.
func (s servers) allEncrypt() bool { return len(s.older)+len(s.own)+len(s.plain) == 0 }

// notes explains why Secrets are in the clear, unless that is what the operator wants. stuck is the leader's last failure, if any.
func (r Record) notes(s servers, stuck string) []health.Problem {
	note := func(next, format string, args ...any) []health.Problem {
		return []health.Problem{{What: fmt.Sprintf(format, args...), Next: next}}
	}
	const clear = "etcd and its backups hold Secrets in the clear"
	refusing := slices.DeleteFunc(slices.Clone(s.off), func(node string) bool { return r.Stage != Off && !slices.Contains(s.plain, node) })
	switch {
	case r.Stage == Done, len(s.own) > 0:
		return nil
	case len(refusing) > 0 && len(s.willing) > 0:
		return note("to encrypt them, restart those with --secrets-encryption; if this is meant, give every server the same setting",
			"%s, because of --secrets-encryption=false on %s", clear, listing.Short(refusing))
	case r.Stage == Off && len(s.off) == 0:
		return note("to encrypt them, restart one server with --secrets-encryption", "%s, as the cluster has recorded --secrets-encryption=false", clear)
	case r.Stage == Off:
		return nil
	case len(s.older) > 0:
		return note("finish the upgrade, or delete the Node of a server that is gone; they are then encrypted by themselves",
			"etcd and its backups may hold Secrets in the clear until %s runs this release", listing.Short(s.older))
	case len(s.plain) > 0:
		return note("wait; if it lasts, restart that server, or delete its Node if it is gone", "Secrets will be encrypted once that has begun on %s", listing.Short(s.plain))
	case stuck != "":
		return note("remove that cause; the leader keeps trying", "Secrets are being encrypted, and that is held up: %s", stuck)
	case r.Stage == Erasing:
		return note("wait; it needs every member to be healthy", "Secrets have been encrypted, and their old values are being erased from etcd")
	}
	return note("wait; `quorate secrets-encrypt status` counts them", "Secrets are being encrypted")
}
