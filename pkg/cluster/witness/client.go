package witness

import (
	"context"
	"errors"
	"sync"
	"time"

	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/cluster/witness/pairing"
)

// callTimeout bounds one call to a witness.
const callTimeout = 5 * time.Second

// A Client reaches the witness at any address.
type Client struct {
	// API has a server's credentials.
	API *serverapi.Client
	// Trust, if set, returns what to tell a named witness.
	Trust func() Trust
	// Bucket returns the object for a witness in S3.
	Bucket func(context.Context) (Object, error)

	mu sync.Mutex
	// last is the certificate that pinned trusts. Its connections stay open for the next call.
	last   string
	pinned *serverapi.Client
}

// At returns the witness at an address. It calls nobody yet.
func (c *Client) At(a pairing.Address) pairing.Witness {
	if a.S3 {
		return inBucket{c.Bucket}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pinned == nil || c.last != a.Certificate {
		if c.pinned != nil {
			c.pinned.Close()
		}
		c.last, c.pinned = a.Certificate, c.API.Trusting([]byte(a.Certificate))
	}
	return named{c.pinned, a.URL, c.Trust}
}

// ErrUnannounced is the error of a witness that spec.witness names, and whose address is not known.
var ErrUnannounced = errors.New("no agent or `quorate witness` of that name has announced itself")

type named struct {
	api   *serverapi.Client
	url   string
	trust func() Trust
}

func (n named) Read(ctx context.Context) (pairing.Record, string, error) {
	if n.url == "" {
		return pairing.Record{}, "", ErrUnannounced
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var trust Trust
	if n.trust != nil {
		trust = n.trust()
	}
	got, err := read.Call(ctx, n.api, n.url, trust)
	return got.Record, got.Tag, err
}

func (n named) Swap(ctx context.Context, tag string, next pairing.Record) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := swap.Call(ctx, n.api, n.url, tagged{next, tag})
	return err
}
