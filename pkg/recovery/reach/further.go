package reach

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/backup/store"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/recovery/resetplan"
)

// storeTimeout is how long a cluster that has moved waits for a store, which may be out of reach at the new place.
const storeTimeout = 10 * time.Second

// CheckStores fails if a store goes further than the logs of all the servers at urls. If those are a majority, they are then
// copies of a cluster that has gone on. A store that cannot be read says nothing.
func CheckStores(ctx context.Context, api *serverapi.Client, urls []string, stores []store.Store, fingerprint string) error {
	var backups, logs []resetplan.Reach
	listing, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	for _, s := range stores { // first, as the logs can only grow
		ends, err := OfStore(listing, s, fingerprint)
		if backups = append(backups, ends...); err != nil {
			logrus.Warnf("Cannot check that the backups in %s go no further than the servers at their new addresses: %v", Location(s), err)
		}
	}
	if len(backups) == 0 {
		return nil
	}
	for url, answer := range Route.CallEach(ctx, api, urls, serverapi.None{}) {
		if answer.Err != nil {
			return fmt.Errorf("the server at %s does not say how far its log goes (%w)", url, answer.Err)
		}
		logs = append(logs, slices.DeleteFunc(answer.Reply, func(r resetplan.Reach) bool { return r.Store != "" })...)
	}
	if end := resetplan.Furthest(backups); len(logs) > 0 && !slices.ContainsFunc(logs, func(log resetplan.Reach) bool { return log.Compare(end) >= 0 }) {
		return fmt.Errorf("%s, so these servers are copies, or were rolled back", (&resetplan.Loss{Kept: resetplan.Furthest(logs), Further: end}).Cause())
	}
	return nil
}
