package identity

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/pki/keyring"
)

// placedFile holds the CAs that the operator had put in server/tls, while the first start writes there.
// After a crash it tells those from the ones that the start had made.
func placedFile(dir datadir.Dir) string { return dir.Path("server", "cred", "placed.json") }

// placed returns the CAs that the operator has put in a data dir that belongs to no cluster yet.
func placed(dir datadir.Dir) (pki.Signers, error) {
	own, err := datadir.ReadJSON[pki.Signers](placedFile(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return keyring.ReadOwn(dir.TLS())
	}
	return own, err
}

// checkPlaced refuses to overwrite an operator's CA with the cluster's.
func checkPlaced(dir datadir.Dir, own pki.Signers, cluster pki.Authorities) error {
	for name, pair := range own.CAs {
		if !bytes.Equal(pki.FirstCert(pair.Cert), pki.FirstCert(cluster.CAs[name].Cert)) {
			return fmt.Errorf("%s is not the cluster's CA, and a server that joins gets the cluster's; move %s away", dir.CA(name).Cert, dir.TLS())
		}
	}
	return nil
}
