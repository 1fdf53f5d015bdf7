// Package k3s reads K3s's formats: the record with a cluster's keys, its encrypted Secrets, and its nodes' passwords. It does no I/O.
package k3s

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/pbkdf2"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/pki/keyring"
	"quorate.dev/quorate/pkg/pki/token"
)

// BootstrapPrefix begins the key of the record.
const BootstrapPrefix = "/bootstrap/"

// ErrWrongToken means that no record opens with a token.
var ErrWrongToken = errors.New("the token does not open this cluster's keys; give --token the contents of server/token in K3s's data dir, as it was when this data was written")

// Bootstrap holds the files that all of a cluster's servers share, by K3s's names for them.
type Bootstrap map[string][]byte

// OpenBootstrap picks a token's record, out of those by their keys, and decrypts it.
func OpenBootstrap(records map[string][]byte, text string) (Bootstrap, error) {
	if len(records) == 0 {
		return nil, errors.New("it holds no keys of a K3s cluster; give --from the data dir or a snapshot of a K3s server")
	}
	tok, err := token.Parse(text, token.Server)
	if err != nil {
		return nil, err
	}
	// K3s has used the last two until 2021.
	for _, passphrase := range []string{tok.Password, strings.TrimSpace(text), ""} {
		if sealed, found := records[BootstrapPrefix+token.Digest(passphrase)[:12]]; found {
			plain, err := decrypt(passphrase, string(sealed))
			if err != nil {
				return nil, errors.New("the record with the cluster's keys is damaged; use another server's data, or a snapshot")
			}
			return parseBootstrap(plain)
		}
	}
	return nil, ErrWrongToken
}

func decrypt(passphrase, sealed string) ([]byte, error) {
	hash := sha1.New
	if rest, fips := strings.CutPrefix(sealed, "sha256:"); fips {
		hash, sealed = sha256.New, rest
	}
	salt, text, _ := strings.Cut(sealed, ":")
	data, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return nil, err
	}
	key, err := pbkdf2.Key(hash, passphrase, []byte(salt), 4096, 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	gcm, err := cipher.NewGCMWithRandomNonce(block) // which reads the nonce from the front
	if err != nil {
		return nil, err
	}
	return gcm.Open(nil, nil, data, nil)
}

func parseBootstrap(plain []byte) (Bootstrap, error) {
	var files map[string]struct{ Content []byte }
	b := Bootstrap{}
	if json.Unmarshal(plain, &files) == nil {
		for name, file := range files {
			b[name] = file.Content
		}
	} else if json.Unmarshal(plain, &b) != nil { // an old record has no timestamps
		return nil, errors.New("the record with the cluster's keys is in a form that this quorate does not know; use a later quorate")
	}
	return b, nil
}

var caNames = map[datadir.CAName]string{
	datadir.ServerCA: "ServerCA", datadir.ClientCA: "ClientCA", datadir.RequestHeaderCA: "RequestHeaderCA",
	datadir.EtcdServerCA: "ETCDServerCA", datadir.EtcdPeerCA: "ETCDPeerCA",
}

// Signers returns the CAs and the keys for service account tokens. A cluster on SQLite may lack etcd's CAs.
func (b Bootstrap) Signers() (pki.Signers, error) {
	s := pki.Signers{CAs: map[datadir.CAName]pki.Pair{}, ServiceAccountKey: b["ServiceKey"]}
	for _, name := range datadir.CANames {
		cert, key := b[caNames[name]], b[caNames[name]+"Key"]
		if len(cert) == 0 && (name == datadir.EtcdServerCA || name == datadir.EtcdPeerCA) {
			continue
		}
		var err error
		if s.CAs[name], err = keyring.Normalize(cert, key); err != nil {
			return s, fmt.Errorf("K3s's %s: %w", name, err)
		}
	}
	if len(s.ServiceAccountKey) == 0 {
		return s, errors.New("K3s's record lacks the key for service account tokens; start K3s once, which writes it")
	}
	return s, nil
}

// Password returns that of one of the users in K3s's passwd file, or "".
func (b Bootstrap) Password(user token.User) string {
	reader := csv.NewReader(strings.NewReader(string(b["PasswdFile"])))
	reader.FieldsPerRecord = -1
	rows, _ := reader.ReadAll() // without an agents' password, a new one is made
	for _, row := range rows {
		if len(row) > 1 && row[1] == string(user) {
			return row[0]
		}
	}
	return ""
}
