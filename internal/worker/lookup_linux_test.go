package worker_test

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/ringbus/ringbus/internal/worker"
)

// It is not parallel, so the only child of this process is its own executor.
func TestALookupIsWholeAfterItsExecutorIsKilled(t *testing.T) {
	skipIfShort(t)
	for _, durable := range []bool{false, true} {
		t.Run(fmt.Sprint("durable=", durable), func(t *testing.T) {
			s, e := newShopkeeper(t), enriching{durable: durable, partitions: 1}
			s.put("saved", 1)
			must(t, s.start(e).Close())
			w := s.worker(e.String(), worker.Options{Backend: worker.Native})
			s.store("bad", "{}")
			s.fill(3000, 2)
			s.quiesce(w)
			s.wantLetters("missing_field $KV.shops.bad")

			executors := children(t)
			wantSame(t, "the executors", len(executors), 1)
			must(t, syscall.Kill(executors[0], syscall.SIGKILL))
			awaitSample(t, w, `ringbus_executor_restarts_total{partition="0",pipeline="two",stage="main"} 1`)
			s.wantRisk("last", 2)
			s.wantRisk("saved", 1)
			s.wantLetters()
		})
	}
}
