package model

import "quorate.dev/quorate/pkg/base/config"

// Encryption is how a server writes Secrets.
type Encryption string

// The ways.
const (
	EncryptionOn  Encryption = "on"
	EncryptionOff Encryption = "off"
	// EncryptionOwn is that of an operator's encryption-provider-config.
	EncryptionOwn Encryption = "own configuration"
	NoAPIServer   Encryption = "no API server"
)

// SecretsState is what a server's entry says about the encryption of Secrets. Earlier releases leave it empty.
type SecretsState struct {
	Writes Encryption `json:"writes"`
	// Flag is the server's --secrets-encryption.
	Flag config.Choice `json:"flag,omitempty"`
}
