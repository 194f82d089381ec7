package worker_test

import (
	"bytes"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/testing/logtest"
	"github.com/ringbus/ringbus/internal/worker"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
)

// The records in flight were let in at the earlier pace, and must all finish before the state can be saved.
func TestAKernelThatSlowsDownFortyTimesIsHandedOver(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	url := jetStreamServers(t, 1)[0]
	owner := run(t, tallies(1), worker.Options{Server: url})
	run(t, tallies(1), worker.Options{Server: url})
	tr := newTraffic(t, url)
	tr.slow()
	tr.send(10_000)
	eventually.True(t, "the kernel's pace has been timed", func() bool { return tr.received.Load() > 1000 })
	restore := tr.slowTo(40 * time.Millisecond)
	must(t, owner.Close())
	restore()
	tr.verifyInOrder()
}

// A stage with no state saves no backlog, so only the successor can keep it.
func TestAnOwnerWaitsForASlowSuccessorUntilItsLeaseExpires(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	start := func(t *testing.T, lease string, log *logtest.Buffer) (owner *worker.Worker, tr *traffic, successor *stall) {
		url, pipeline := jetStreamServers(t, 1)[0], strings.Replace(tallies(1), "use: tally", "use: delayed", 1)+"lease: "+lease
		owner, crash := runUntilCrash(t, url, pipeline, worker.Options{Log: log.Logger()})
		t.Cleanup(crash)
		successor = &stall{stalled: make(chan struct{}), resume: make(chan struct{})}
		run(t, pipeline, afterEachRead(url, successor.wait))
		tr = newTraffic(t, url)
		t.Cleanup(tr.slow())
		tr.send(5000) // more than the owner handles once the successor has joined
		return owner, tr, successor
	}
	t.Run("it answers late", func(t *testing.T) {
		t.Parallel()
		owner, tr, successor := start(t, "1m", &logtest.Buffer{})
		go func() {
			<-successor.stalled
			tr.slowTo(0)
			time.AfterFunc(4*time.Second, func() { close(successor.resume) })
		}()
		must(t, owner.Close())
		if !lifecycle.Reached(successor.resume) {
			t.Error("the owner stopped before its successor had read the backlog")
		}
		eventually.True(t, "each record has one result", func() bool { return tr.received.Load() == tr.sent })
	})
	t.Run("it is frozen", func(t *testing.T) {
		t.Parallel()
		log := &logtest.Buffer{}
		owner, _, successor := start(t, "5s", log)
		defer close(successor.resume)
		if err := owner.Close(); err == nil || !strings.Contains(err.Error(), "records were dropped") {
			t.Errorf("got %v, want the loss to be counted", err)
		}
		log.Await(t, "no answer came") // and not the drain's limit
	})
}

// stall holds up a worker's connection, until resume is closed, when that reads its first record.
type stall struct {
	stalled, resume chan struct{}
	once            sync.Once
}

func (s *stall) wait(read []byte) {
	if bytes.Contains(read, []byte(`"traffic"`)) {
		s.once.Do(func() { close(s.stalled); <-s.resume })
	}
}
