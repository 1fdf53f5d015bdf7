package serverapi

import (
	"net/http"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

// clusterHeader holds the ID of the cluster that a request is meant for. It is optional.
const clusterHeader = "Quorate-Cluster"

// Within returns a mux that refuses the requests that are meant for another cluster, and passes the rest on to m.
// A reset or restore keeps the keys, so a certificate alone does not say which cluster a caller belongs to.
func (m *Mux) Within(cluster func() quorum.ID) *Mux {
	outer := *m
	outer.ServeMux = http.NewServeMux()
	outer.HandleFunc("/", func(w http.ResponseWriter, req *http.Request) {
		var meant quorum.ID
		_ = meant.UnmarshalText([]byte(req.Header.Get(clusterHeader))) // anything else names no cluster
		if own := cluster(); meant != 0 && own != 0 && meant != own && req.TLS != nil && len(req.TLS.VerifiedChains) > 0 {
			writeError(w, Errorf(http.StatusMisdirectedRequest,
				"the server at %s belongs to cluster %s, and this data dir to cluster %s; check --data-dir", req.Host, own, meant))
			return
		}
		m.ServeHTTP(w, req)
	})
	return &outer
}
