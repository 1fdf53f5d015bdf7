package pki

import (
	"encoding/json"
	"errors"
	"fmt"

	"quorate.dev/quorate/pkg/base/datadir"
)

const keyringFormat = 1

// Keyring is the file that holds all keys at once, so that a rotation changes them in one write.
// While it exists, each start writes the CAs' own files from it.
type Keyring struct {
	Format int `json:"format"`
	Authorities
}

// NewKeyring returns the file's contents.
func NewKeyring(a Authorities) Keyring { return Keyring{keyringFormat, a} }

// ParseKeyring reads the file's contents.
func ParseKeyring(data []byte) (*Authorities, error) {
	var k Keyring
	if json.Unmarshal(data, &k) != nil { // whose error may quote a key
		return nil, errors.New("it is damaged")
	} else if k.Format != keyringFormat {
		return nil, fmt.Errorf("it has format %d, and this quorate reads format %d", k.Format, keyringFormat)
	}
	return &k.Authorities, k.Validate()
}

func loadKeyring(dir datadir.Dir) (*Authorities, error) {
	data, err := readFile(dir.Keyring())
	if err != nil {
		return nil, err
	}
	a, err := ParseKeyring(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", dir.Keyring(), err)
	}
	return a, nil
}

// needsKeyring reports whether the CAs' own files would leave anything out.
func (a *Authorities) needsKeyring() bool {
	for name, pair := range a.CAs {
		if string(pair.Cert) != string(a.Trusted(name)) {
			return true
		}
	}
	return a.Ring.Serial != 0
}
