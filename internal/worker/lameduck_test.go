package worker_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/testing/logtest"
	"github.com/ringbus/ringbus/internal/worker"
)

// awaitInterest returns once every server has as many subscribers of a subject as it needs to pass a message on.
func awaitInterest(t *testing.T, servers []*configuredServer, subjects ...string) {
	for _, s := range servers {
		for _, subject := range subjects {
			eventually.True(t, "every server knows of "+subject, func() bool { return s.GlobalAccount().SubscriptionInterest(subject) })
		}
	}
}

// keepPublishing sends values at a steady rate until stop is called. The last has the key "last".
func keepPublishing(t *testing.T, client *nats.Conn, sent *atomic.Int64) (stop func()) {
	var stopped atomic.Bool
	var publishing sync.WaitGroup
	publishing.Go(func() {
		for pace := time.Tick(100 * time.Microsecond); !stopped.Load(); <-pace {
			for range 10 {
				if err := client.Publish(fmt.Sprint("values.", sent.Add(1)%100), []byte(`{"value":1}`)); err != nil {
					t.Error(err)
				}
			}
		}
		sent.Add(1)
		_ = client.Publish("values.last", []byte(`{"value":1}`)) // the test waits for its result
	})
	stop = func() { stopped.Store(true); publishing.Wait() }
	t.Cleanup(stop)
	return stop
}

func TestWorkersLeaveALameDuckWithNoLoss(t *testing.T) {
	if testing.Short() {
		t.Skip("runs a cluster under load")
	}
	t.Parallel()
	servers := serveCluster(t, "", "", "")
	duck, others := servers[0], servers[1:]
	var sent, results, last atomic.Int64
	receiver := connect(t, others[0].ClientURL())
	_, err := receiver.Subscribe("means.*", func(m *nats.Msg) {
		if results.Add(1); m.Subject == "means.last" {
			last.Add(1)
		}
	})
	must(t, err)
	var logs [2]logtest.Buffer
	var workers []*worker.Worker
	for i, stage := range []string{"b", "a"} { // so both inputs and frames are on their way to a worker that moves
		workers = append(workers, run(t, twoStages, worker.Options{Server: duck.ClientURL(), Stages: []string{stage}, Log: logs[i].Logger()}))
	}
	awaitInterest(t, servers, "values.k", "means.k")
	stops := []func(){
		keepPublishing(t, connect(t, others[0].ClientURL()), &sent),
		keepPublishing(t, connect(t, others[1].ClientURL()), &sent),
	}
	eventually.True(t, "results flow", func() bool { return results.Load() > 1000 })

	go duck.LameDuckShutdown() // its grace period outlasts the test
	eventually.True(t, "every connection has left", func() bool { return duck.NumClients() == 0 })
	for i := range logs {
		eventually.True(t, "the move is over", func() bool { return logs[i].Has("left a NATS server") || logs[i].Has("lost the connection") })
	}
	for _, stop := range stops {
		stop()
	}
	eventually.True(t, "each publisher's last message has its result", func() bool { return last.Load() == int64(len(stops)) })
	must(t, workers[1].Close())
	must(t, workers[0].Close())
	wantSame(t, "the first stage's counts", workers[1].Counts(), worker.Counts{In: uint64(sent.Load())})
	wantSame(t, "the second stage's counts", workers[0].Counts(), worker.Counts{Out: uint64(sent.Load())})
	if !t.Failed() {
		eventually.True(t, "every result has arrived", func() bool { return results.Load() == sent.Load() })
	}
}

func TestAWorkerStaysOnALameDuckWithNowhereToGo(t *testing.T) {
	t.Parallel()
	duck, log := serveCluster(t, "")[0], &logtest.Buffer{}
	o := operatorAt(t, duck.ClientURL())
	w := o.worker(oneStage, worker.Options{Log: log.Logger()})
	go duck.LameDuckShutdown()
	log.Await(t, "staying until another answers")
	o.send(4)
	o.wantMean(4)
	o.members(1)
	wantSame(t, "/ready", readiness(w), "ready")
	wantSame(t, "the unknown losses", w.Counts().UnknownLosses, 0)
}
