package backup

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"filippo.io/age"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"quorate.dev/quorate/pkg/base/limited"
)

// Keys are the age identities that read encrypted backups.
type Keys []age.Identity

// ReadKeys reads an identity file. With no path there are no keys.
func ReadKeys(path string) (Keys, error) {
	if path == "" {
		return nil, nil
	}
	data, err := limited.ReadFileOrPipe(path, limited.MaxText)
	if err != nil {
		return nil, fmt.Errorf("cannot read --etcd-snapshot-identity: %w", err)
	}
	keys, err := age.ParseIdentities(transform.NewReader(bytes.NewReader(data), unicode.BOMOverride(unicode.UTF8.NewDecoder())))
	if err != nil { // whose text may quote the key
		return nil, fmt.Errorf("%s is no age identity file; give the one that age-keygen wrote", path)
	}
	return keys, nil
}

// ErrNoKey marks a file that is encrypted, and that no given private key opens.
var ErrNoKey = errors.New("it is encrypted")

func (k Keys) decrypt(r io.Reader) (io.Reader, error) {
	if len(k) == 0 {
		return nil, fmt.Errorf("%w; give --etcd-snapshot-identity the file with the private key", ErrNoKey)
	}
	plain, err := age.Decrypt(r, k...)
	if _, wrong := errors.AsType[*age.NoIdentityMatchError](err); wrong {
		return nil, fmt.Errorf("%w to another key; give --etcd-snapshot-identity the file that matches it", ErrNoKey)
	} else if limited.Exhausted(err) {
		return nil, err
	} else if err != nil {
		return nil, damaged("%v", err)
	}
	return plain, nil
}

func encrypt(w io.Writer, r io.Reader, recipients []age.Recipient) error {
	sealed, err := age.Encrypt(w, recipients...)
	if err != nil {
		return err
	}
	_, err = io.Copy(sealed, r)
	return errors.Join(err, sealed.Close())
}
