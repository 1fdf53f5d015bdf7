package keyring

import (
	"bytes"
	"io"
	"strings"

	"filippo.io/age"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/limited"
)

// keptIdentities lets a few rotations be begun at once, of which any one may win.
const keptIdentities = 8

func identitiesFile(dir datadir.Dir) string { return dir.Path("server", "cred", "rotation.key") }

func readIdentities(dir datadir.Dir) []byte {
	data, _ := limited.ReadFile(identitiesFile(dir), limited.MaxText) // without it, no envelope opens
	return data
}

// NewRecipient makes a key that never leaves the data dir, and returns its public half.
// It is made for each rotation, so that no earlier copy of the data dir has it.
func NewRecipient(dir datadir.Dir) (string, error) {
	identity, err := age.GenerateX25519Identity()
	if err != nil {
		return "", err
	}
	all := append([]string{identity.String()}, strings.Fields(string(readIdentities(dir)))...)
	return identity.Recipient().String(), datadir.WriteFile(identitiesFile(dir), []byte(strings.Join(all[:min(len(all), keptIdentities)], "\n")+"\n"), 0o600)
}

// SealEnvelope encrypts a seal key to recipients.
func SealEnvelope(sealKey string, recipients []string) ([]byte, error) {
	to, err := age.ParseRecipients(strings.NewReader(strings.Join(recipients, "\n")))
	if err != nil {
		return nil, err
	}
	var envelope bytes.Buffer
	w, err := age.Encrypt(&envelope, to...)
	if err != nil {
		return nil, err
	}
	if _, err := io.WriteString(w, sealKey); err != nil {
		return nil, err
	}
	err = w.Close()
	return envelope.Bytes(), err
}

// OpenEnvelope returns the seal key, if the data dir is among the recipients.
func OpenEnvelope(dir datadir.Dir, envelope []byte) (sealKey string, ok bool) {
	identities, err := age.ParseIdentities(bytes.NewReader(readIdentities(dir)))
	if err != nil {
		return "", false
	}
	r, err := age.Decrypt(bytes.NewReader(envelope), identities...)
	if err != nil {
		return "", false
	}
	key, err := io.ReadAll(r)
	return string(key), err == nil
}
