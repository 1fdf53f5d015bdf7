package state

import (
	"fmt"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster/epoch"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/pki/token"
)

// Establish ties a data dir to a cluster whose keys it has been given. The last write, state.json, decides.
func (s Store) Establish(server Server, peers model.Roster, secrets model.Secrets) error {
	return inOrder(
		func() error { return s.SetTokens(secrets) },
		s.putJSON(s.dir.Peers(), peers),
		s.putJSON(s.dir.State(), server),
	)
}

// Started notes a start with these settings, which allows the next reset or restore.
func (s Store) Started(settings config.Shared) error {
	return s.change(func(server *Server) { server.Settings, server.Reset, server.Restored = settings, 0, "" })
}

// Founded notes that the first member of a new cluster has run. The data dir can never found another.
func (s Store) Founded() error { return s.change(func(server *Server) { server.Founding = false }) }

// SteppedTo notes that the API server has been ready as a minor version of Kubernetes. Zero means that no step is left.
func (s Store) SteppedTo(minor uint) error {
	return s.change(func(server *Server) { server.Minor = minor })
}

// SetEncrypts notes whether the cluster encrypts Secrets, which a server without --secrets-encryption then does from its start.
func (s Store) SetEncrypts(encrypts bool) error {
	return s.change(func(server *Server) { server.Settings.SecretsEncryption = encrypts })
}

// SetTokens writes the tokens, and then the files in which operators find them. Every start calls it again.
func (s Store) SetTokens(secrets model.Secrets) error {
	ca, passwords := secrets.ServerCA(), secrets.Tokens.Passwords
	server := token.Format(ca, token.Server, passwords[model.ServerToken]) + "\n"
	return inOrder(
		s.putJSON(s.dir.Tokens(), secrets.Tokens),
		s.putText(s.dir.Token(), server),
		s.putText(s.dir.NodeToken(), server),
		s.putText(s.dir.AgentToken(), token.Format(ca, token.Agent, passwords[model.AgentToken])+"\n"),
		s.putText(s.dir.MetricsToken(), passwords[model.MetricsToken]+"\n"),
	)
}

// SetKeys stores the keys that the next start is to use.
func (s Store) SetKeys(a pki.Authorities) error {
	return s.putJSON(s.dir.Keyring(), pki.NewKeyring(a))()
}

// RememberPeers stores the cluster that the server belongs to. The last write, peers.json, decides.
func (s Store) RememberPeers(peers model.Roster, epochs epoch.Record) error {
	return inOrder(s.putJSON(s.dir.Epochs(), epochs), s.putJSON(s.dir.Peers(), peers))
}

// SetFence stores what the server knows of its cluster's moves.
func (s Store) SetFence(m model.Migration) error { return s.putJSON(s.dir.Fence(), m)() }

// StayOut keeps a removed server out of etcd over a restart that no operator asked for.
// For a voter, which may have been removed without knowing it yet, status is empty.
func (s Store) StayOut(status string) error { return s.putText(s.dir.StayOut(), status)() }

// EndStayOut lets the next start rejoin.
func (s Store) EndStayOut() error { return s.files.Remove(s.dir.StayOut()) }

// CommitReset makes the data dir belong to the cluster of a staged member. The last write, peers.json,
// decides: before it a start discards the staged member, and after it a start puts that member in place.
func (s Store) CommitReset(server Server, peers model.Roster, reset epoch.Reset) error {
	epochs, err := s.Epochs()
	if err != nil {
		return err
	}
	server.Reset, server.Founding = peers.ClusterID, false
	epochs.Reset = reset
	return inOrder(s.putJSON(s.dir.State(), server), s.EndStayOut, func() error { return s.RememberPeers(peers, epochs) })
}

// ReplaceIdentity runs replace, which moves the data dir's identity aside and gives it another.
// Meanwhile the data dir is marked, so that after a crash no server starts on a mix of the two.
func (s Store) ReplaceIdentity(replace func() error) error {
	return inOrder(s.putText(s.dir.Restoring(), ""), replace, s.remove(s.dir.Restoring()))
}

// Restored notes that a restore has finished, so that the same request is refused until the next start.
// It comes last, so that a restore that was interrupted can be run again.
func (s Store) Restored(request string) error {
	return s.change(func(server *Server) { server.Restored = request })
}

// ErrInterrupted refuses to use a data dir that is between two identities.
func ErrInterrupted(dir datadir.Dir) error {
	return fmt.Errorf("a restore into %s was interrupted; run it again", dir)
}

func (s Store) change(edit func(*Server)) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	var server Server
	exists, err := s.readJSON(s.dir.State(), &server)
	if err != nil {
		return err
	} else if !exists {
		return fmt.Errorf("%s has disappeared; put it back", s.dir.State())
	}
	edit(&server)
	return s.putJSON(s.dir.State(), server)()
}
