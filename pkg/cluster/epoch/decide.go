package epoch

import (
	"cmp"
	"slices"
	"time"

	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// Own is what a server knows of itself.
type Own struct {
	Peers  model.Roster
	Record Record
	// Stretch is the latest of this run.
	Stretch Stretch
}

// Outcome is what the server is to do.
type Outcome struct {
	// Join, if set, is the cluster that the server belongs to from now on.
	Join *model.Roster
	// Record is to be kept.
	Record Record
	// Rivals lists the URLs of the servers to report.
	Rivals []string
}

// Decide weighs what other servers have said, after Claim.Received.
func Decide(own Own, claims []Claim, now time.Time) Outcome {
	id := own.Peers.ClusterID
	out := Outcome{Record: own.Record.For(id)}
	if own.Stretch.To.Sub(own.Stretch.From) > Grace {
		out.Record.ServedUntil = own.Stretch.To.Round(0)
	}
	others := summarize(claims)
	if i := slices.IndexFunc(others, func(c other) bool { return c.list.ClusterID == id }); i >= 0 {
		peers := others[i]
		others = slices.Delete(others, i, i+1)
		out.Record = learn(out.Record, peers)
		if peers.list.Epoch > own.Peers.Epoch { // this server has lost count
			own.Peers.Epoch, out.Join = peers.list.Epoch, &peers.list
		}
	}
	own.Record = out.Record
	for _, c := range others {
		verdict := judge(own, c, now)
		switch {
		case verdict == join:
			return Outcome{Join: &c.list, Record: Record{Reset: c.reset}.For(c.list.ClusterID)}
		case verdict != ignore && id != 0:
			out.Record = out.Record.with(Rival{c.list.ClusterID, c.list.Epoch, c.urls, verdict == refuse})
			out.Rivals = union(out.Rivals, c.urls)
		}
	}
	return out
}

// An other is all that has been heard from the servers of one cluster.
type other struct {
	list    model.Roster
	reset   Reset
	rivals  []Rival
	urls    []string
	serving bool
	// asked is set if one of them answered at a URL that this server remembers.
	asked bool
}

// summarize groups the claims by cluster, the highest epoch first.
func summarize(claims []Claim) (all []other) {
	for _, c := range claims {
		if c.Peers.ClusterID == 0 {
			continue
		}
		i := slices.IndexFunc(all, func(o other) bool { return o.list.ClusterID == c.Peers.ClusterID })
		if i < 0 {
			i, all = len(all), append(all, other{list: c.Peers})
		}
		o := &all[i]
		if c.Peers.Epoch > o.list.Epoch {
			o.list = c.Peers
		}
		if c.Record.Reset.Cluster != 0 {
			o.reset = c.Record.Reset
		}
		if c.URL != "" {
			o.asked, o.urls = true, union(o.urls, []string{c.URL})
		}
		o.urls = union(o.urls, model.Roster{Servers: c.Peers.Current()}.URLs(""))
		o.rivals, o.serving = append(o.rivals, c.Record.Rivals...), o.serving || c.Serving
	}
	slices.SortStableFunc(all, func(a, b other) int { return cmp.Compare(b.list.Epoch, a.list.Epoch) })
	return all
}

// learn takes over what the servers of the same cluster know, so that they all decide alike.
func learn(r Record, peers other) Record {
	if r.Reset.Cluster == 0 {
		r.Reset = peers.reset
	}
	for _, rival := range peers.rivals {
		r = r.with(rival)
	}
	return r
}

type verdict int

const (
	ignore verdict = iota
	// report shows a rival, and refuse also rules out ever joining it.
	report
	refuse
	join
)

func judge(own Own, c other, now time.Time) verdict {
	known, _ := own.Record.rival(c.list.ClusterID)
	switch {
	case c.list.Epoch < own.Peers.Epoch:
		// Its servers are about to join this cluster, unless they say otherwise.
		if c.serving && slices.ContainsFunc(c.rivals, func(r Rival) bool { return r.Cluster == own.Peers.ClusterID }) {
			return report
		}
		return ignore
	case c.list.Epoch == own.Peers.Epoch:
		return report
	case c.list.Origin != "" && c.list.Origin != own.Peers.Origin:
		return report // the destination of a move takes no server with it
	case slices.Contains(c.reset.Overrules, own.Peers.ClusterID):
		return join
	case known.Refused:
		return refuse
	case c.reset.Cluster == 0 && !c.asked:
		// An earlier release has made it, perhaps as a copy, and never told this cluster.
		return report
	case c.reset.Cluster != 0 && own.hasServedSince(c.reset.At):
		return refuse
	case c.reset.Cluster != 0 && own.Stretch.From.Before(c.reset.At) && own.Stretch.mayGoOn(now):
		// The quorum was last asked just before the reset. Its next answer, or its silence, decides.
		return ignore
	}
	return join
}

// hasServedSince reports whether the cluster was alive at the time of a reset, or has come to life since.
func (own Own) hasServedSince(reset time.Time) bool {
	return own.Record.ServedUntil.After(reset) || own.Record.Reset.At.After(reset) ||
		(own.Stretch.From.Before(reset) && own.Stretch.To.After(reset))
}

// maxFormer bounds the URLs that a cluster goes on calling.
const maxFormer = 32

// Succeed returns the Reset of a new cluster. former lists the servers that may not know of it, the likeliest first.
func Succeed(cluster quorum.ID, now time.Time, former []string, overrules []quorum.ID) Reset {
	reset := Reset{Cluster: cluster, At: now.Round(0), Overrules: overrules}
	for _, url := range former {
		if len(reset.Former) < maxFormer && !slices.Contains(reset.Former, url) {
			reset.Former = append(reset.Former, url)
		}
	}
	return reset
}

// Missing returns the URLs of the former servers that have not joined the cluster.
func (r Reset) Missing(s model.Roster) []string {
	current := model.Roster{Servers: s.Current()}.URLs("")
	return slices.DeleteFunc(slices.Clone(r.Former), func(url string) bool { return slices.Contains(current, url) })
}
