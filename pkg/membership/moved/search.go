package moved

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
)

const (
	// askTimeout is how long an old address has to show that the member is still there.
	askTimeout = time.Second
	// askGap is the time between two calls to one URL. It grows to askTimeout while those fail.
	askGap = 100 * time.Millisecond
	// sightingLife outlasts a few calls that fail.
	sightingLife = 5 * time.Second
)

// whereabouts exchanges two servers' sightings.
var whereabouts = serverapi.Route[Sighting, reply]{Path: "/v1/member/whereabouts", Access: model.Servers}

type reply struct {
	Sighting
	// Others are the URLs of the servers that this one has heard from. They are only worth a call.
	Others []string `json:"others,omitempty"`
}

// A search calls servers, and remembers what they have said.
type search struct {
	cluster *cluster.Cluster
	self    func() Sighting
	news    watched.Trigger

	mu sync.Mutex
	// seen is by the URL that a server gives as its own, and leads holds when each other URL was last mentioned.
	seen    map[string]sighted
	leads   map[string]time.Time
	targets map[string]*target
	calls   sync.WaitGroup
}

type sighted struct {
	Sighting
	at time.Time
}

type target struct {
	// asked is set once a call has ended. The next one is due when busy is not set.
	asked, busy bool
	failures    int
}

func newSearch(c *cluster.Cluster, self func() Sighting) *search {
	return &search{cluster: c, self: self, news: watched.NewTrigger(), seen: map[string]sighted{}, leads: map[string]time.Time{}, targets: map[string]*target{}}
}

func (s *search) hear(r reply) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.Member != 0 && r.URL != s.self().URL {
		if s.seen[r.URL].Sighting != r.Sighting {
			s.news.Fire()
		}
		s.seen[r.URL] = sighted{r.Sighting, time.Now()}
		s.cluster.Sight(r.URL) // a server without a member finds the cluster only so
	}
	for _, url := range r.Others {
		s.leads[url] = time.Now()
	}
}

// sightings returns those that are recent, in the order of their URLs.
func (s *search) sightings() (all []Sighting) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.seen, func(_ string, old sighted) bool { return time.Since(old.at) > sightingLife })
	for _, url := range slices.Sorted(maps.Keys(s.seen)) {
		all = append(all, s.seen[url].Sighting)
	}
	return all
}

func (s *search) answer(_ context.Context, theirs Sighting) (reply, error) {
	s.hear(reply{Sighting: theirs})
	own := reply{Sighting: s.self()}
	for _, other := range s.sightings() {
		own.Others = append(own.Others, other.URL)
	}
	return own, nil
}

func (s *search) asked(url string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.targets[url] != nil && s.targets[url].asked
}

// ask calls those that are due among urls and all that it has heard of. It waits for none, as an old address may never answer.
func (s *search) ask(ctx context.Context, urls []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.leads, func(_ string, at time.Time) bool { return time.Since(at) > sightingLife })
	for _, url := range slices.Concat(urls, slices.Collect(maps.Keys(s.seen)), slices.Collect(maps.Keys(s.leads))) {
		if s.targets[url] == nil {
			s.targets[url] = &target{}
		}
		if t := s.targets[url]; !t.busy {
			t.busy = true
			s.calls.Go(func() { s.call(ctx, url, t) })
		}
	}
}

func (s *search) call(ctx context.Context, url string, t *target) {
	limited, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	theirs, err := whereabouts.Call(limited, s.cluster.API, url, s.self())
	s.hear(theirs)
	s.mu.Lock()
	if t.failures++; err == nil {
		t.failures = 0
	}
	if !t.asked && ctx.Err() == nil {
		t.asked = true
		s.news.Fire()
	}
	gap := min(askGap*time.Duration(1+t.failures), askTimeout)
	s.mu.Unlock()

	watched.Pause(ctx, gap, nil)
	s.mu.Lock()
	defer s.mu.Unlock()
	t.busy = false
}
