package worker_test

import (
	"fmt"
	"testing"

	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/worker"
)

func TestReplacementsOnAClusterLoseNoInputAndNoState(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	urls := jetStreamServers(t, 3)
	next := func(version int) *worker.Worker {
		return run(t, fmt.Sprintf("%smax_wait: %ds\n", talliesInTwoStages, 2+version), worker.Options{Server: urls[version%len(urls)], Replace: true})
	}
	last, tr := next(0), newTraffic(t, urls[0])
	tr.awaitRoutes(urls)
	stop := tr.keepSending()
	for version := 1; version <= 4; version++ {
		before := tr.received.Load()
		eventually.True(t, "results come", func() bool { return tr.received.Load() > before+100 })
		old := last
		last = next(version)
		<-old.Done()
		must(t, old.Close())
	}
	stop()
	tr.verify() // order is promised only on one server, where cmd/worker tests it
}
