// Package agents is how servers learn what each agent runs, and how they upgrade it.
//
// Servers never call agents. Each agent reports every few seconds, and gets its orders in the answer.
// The leader decides whose turn it is and writes that to etcd, so that any server can answer.
package agents

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"reflect"
	"regexp"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/mirror"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/cluster/witness"
	"quorate.dev/quorate/pkg/pki/token"
)

// Sync takes an agent's report, and returns its orders.
var Sync = serverapi.Route[Report, Orders]{Path: "/v1/agent/sync", Access: model.NodePassword}

// ReleasesPath is where a server passes on the files of its --release-source.
const ReleasesPath = "/v1/agent/releases/"

// Report is what an agent says of itself.
type Report struct {
	// Trust is the TrustDigest of the CAs that its programs have started with.
	Trust string `json:"trust"`
	// Target is the version that Release is about.
	Target  string         `json:"target,omitempty"`
	Release release.Report `json:"release"`
}

// Made reports whether the agent has made any report.
func (r Report) Made() bool { return r.Trust != "" || r.Release.Running.Quorate != "" }

// Orders is what an agent is to do.
type Orders struct {
	// Trust, if set, is the TrustDigest that it is to have. It renews its certificates to get there.
	Trust string `json:"trust,omitempty"`
	// Target is the release to fetch, and with Start to restart as.
	Target release.Target `json:"target,omitzero"`
	Start  bool           `json:"start,omitempty"`
	// Soon asks for the next report without the usual pause.
	Soon bool `json:"soon,omitempty"`
	// Witness is set while spec.witness names it.
	Witness bool `json:"witness,omitempty"`
}

// TrustDigest identifies the CAs that a node trusts, and by their order which of them issue.
func TrustDigest(serverCAs, clientCAs []byte) string {
	return token.Digest(string(serverCAs) + string(clientCAs))
}

// reportTable holds each agent's last, by Node name.
var reportTable = cluster.Table[Report](cluster.AgentReportsPrefix)

// List returns the last report of every agent, by Node name. It is the zero value for one that has never made any.
// One report that is unreadable does not hide the others.
func List(ctx context.Context, kv clientv3.KV) (map[string]Report, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	reply, err := kv.Txn(ctx).Then(
		clientv3.OpGet(cluster.AgentsPrefix, clientv3.WithPrefix(), clientv3.WithKeysOnly()),
		clientv3.OpGet(cluster.AgentReportsPrefix, clientv3.WithPrefix()),
	).Commit()
	if err != nil {
		return nil, fmt.Errorf("list the agents: %w", err)
	}
	all := map[string]Report{}
	for _, entry := range reply.Responses[0].GetResponseRange().Kvs {
		all[strings.TrimPrefix(string(entry.Key), cluster.AgentsPrefix)] = Report{}
	}
	for _, entry := range reply.Responses[1].GetResponseRange().Kvs {
		node := strings.TrimPrefix(string(entry.Key), cluster.AgentReportsPrefix)
		if report, enrolled := all[node]; enrolled && json.Unmarshal(entry.Value, &report) == nil {
			all[node] = report
		}
	}
	return all, nil
}

// Routes answers agents.
type Routes struct {
	Etcd    clientv3.KV
	Records *watched.Value[mirror.Copy]
	Source  release.Source
	// Trust returns the TrustDigest that agents are to have, or "" for the one they have, and whether that is about to change.
	Trust func() (digest string, changing bool)
}

// Serve adds the routes to a mux.
func (r Routes) Serve(mux *serverapi.Mux) {
	Sync.Serve(mux, r.sync)
	mux.Guard("GET "+ReleasesPath, model.NodePassword, http.HandlerFunc(r.passOn))
}

// maxReport keeps an agent from filling etcd.
const maxReport = 4 << 10

func (r Routes) sync(ctx context.Context, report Report) (orders Orders, err error) {
	node := serverapi.CallerOf(ctx).User
	if text, _ := json.Marshal(report); len(text) > maxReport || node == "" {
		return orders, serverapi.Errorf(http.StatusBadRequest, "a report needs a node name, and at most %d KiB", maxReport>>10)
	}
	stored, err := reportTable.At(node).Get(ctx, r.Etcd)
	if err == nil && !reflect.DeepEqual(stored.Value, report) {
		err = reportTable.At(node).Swap(ctx, r.Etcd, stored.Revision, report)
	}
	records := r.Records.Get()
	if err != nil || records == nil { // orders without a target would have it forget a release that has failed
		return orders, errors.Join(errors.New("it has no etcd quorum in reach"), err)
	}
	orders.Trust, orders.Soon = r.Trust()
	orders.Witness = witness.Declared(records).Name == node
	if rollout, _ := rolloutRecord.Cached(records); rollout.Turns[node] != "" {
		orders.Target, orders.Start, orders.Soon = rollout.Target, rollout.Turns[node] == restarting, true
	}
	return orders, nil
}

// releaseFile matches what `make package` writes, so that an agent reads nothing else of the source.
var releaseFile = regexp.MustCompile(`^(v\d[0-9A-Za-z.+-]*/)?(quorate-v\d[0-9A-Za-z.+-]*-linux-\w+\.tar\.gz|sha256sum-\w+\.txt)$`)

func (r Routes) passOn(w http.ResponseWriter, req *http.Request) {
	name := strings.TrimPrefix(req.URL.Path, ReleasesPath)
	if r.Source == "" || !releaseFile.MatchString(name) {
		http.NotFound(w, req)
		return
	}
	serverapi.AllowTransfer(w)
	switch file, err := r.Source.Open(req.Context(), name); {
	case errors.Is(err, fs.ErrNotExist):
		http.NotFound(w, req)
	case err != nil: // whose text may hold the mirror's address and user
		logrus.Warnf("Cannot pass %s on to an agent: %v", name, err)
		w.WriteHeader(http.StatusBadGateway)
	default:
		_, _ = io.Copy(w, file) // the agent checks the digest
		_ = file.Close()
	}
}
