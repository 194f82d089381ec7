package worker_test

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/testing/conformance"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/worker"
	"github.com/ringbus/ringbus/internal/worker/control"
)

var stageA, stageB = control.Request{Stage: "a"}, control.Request{Stage: "b"}

func TestAPauseHoldsInputBackAndLosesNothing(t *testing.T) {
	t.Parallel()
	o := newOperator(t, false)
	w, members := o.worker(twoStages, worker.Options{}), o.members(1)
	o.send(10)
	o.wantMean(10)

	wantSame(t, "pause", o.command(members, control.Pause, stageA), "a/0 paused")
	o.send(20)
	o.send(25)
	awaitSample(t, w, `ringbus_lag_messages{partition="0",pipeline="two",stage="a"} 2`)
	awaitSample(t, w, `ringbus_partition_paused{partition="0",pipeline="two",stage="a"} 1`)
	wantSame(t, "barrier", o.command(members, control.Barrier, control.Request{Barrier: "done"}), "a/0 paused, a/0: the stage is paused; resume it first")
	wantSame(t, "results", o.results(), 0)
	wantSame(t, "/ready", readiness(w), "ready")

	wantSame(t, "resume", o.command(members, control.Resume, stageA), "a/0 running")
	o.wantMean(15)
	o.wantMean(20)
}

func TestADrainHandlesWhatAStopDrops(t *testing.T) {
	t.Parallel()
	o := newOperator(t, false)
	w, members := o.worker(twoStages, worker.Options{}), o.members(1)
	backlog := func(value int) {
		o.command(members, control.Pause, stageA)
		o.send(value)
		awaitSample(t, w, `ringbus_lag_messages{partition="0",pipeline="two",stage="a"} 1`)
	}
	backlog(10)
	wantSame(t, "drain", o.command(members, control.Drain, stageA), "a/0 stopped empty")
	o.wantMean(10)
	wantSame(t, "/ready", readiness(w), "stopped")
	wantSame(t, "a second drain", o.command(members, control.Drain, stageA), "a/0 stopped")
	if got := o.command(members, control.Resume, stageA); !strings.HasSuffix(got, ": the stage is stopped; launch it first") {
		t.Errorf("resume gives %q", got)
	}
	wantSame(t, "launch", o.command(members, control.Launch, stageA), "a/0 running")
	wantSame(t, "/ready", readiness(w), "ready")

	backlog(1000)
	wantSame(t, "stop", o.command(members, control.Stop, stageA), "a/0 stopped empty less 1")
	wantSame(t, "launch", o.command(members, control.Launch, stageA), "a/0 running")
	o.send(20)
	o.wantMean(15)
}

func TestAStopCutsShortADrainThatIsStuck(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	o := newOperator(t, false)
	w := o.worker(twoStages+"lease: 10m\nmax_wait: 10m\n", worker.Options{Stages: []string{"a"}}) // nobody takes its records
	members, drained := o.members(1), make(chan control.Result)
	o.send(1)
	awaitSample(t, w, `ringbus_records_in_total{partition="0",pipeline="two",stage="a"} 1`)
	go func() {
		result, _ := members.Send(t.Context(), control.Drain, control.Request{Stage: "a", Timeout: 600}) // a failure leaves it empty
		drained <- result
	}()
	eventually.True(t, "the drain has begun", func() bool { return readiness(w) == "stopped" })
	wantSame(t, "stop", o.command(members, control.Stop, stageA), "a/0 stopped empty less 1")
	wantSame(t, "what the drain says", (<-drained).Problems, []string{"a/0: the partition was stopped; 1 records were dropped"})
}

func TestAStoppedStageIsNotTakenOver(t *testing.T) {
	t.Parallel()
	o := newOperator(t, true)
	o.worker(twoStages, worker.Options{Stages: []string{"a"}})
	onlyB := worker.Options{Stages: []string{"b"}}
	owner, standby := o.worker(twoStages, onlyB), o.worker(twoStages, onlyB)
	o.send(10)
	o.wantMean(10)
	wantSame(t, "drain", o.command(o.members(3), control.Drain, stageB), "b/0 stopped, b/1 stopped")
	o.send(20) // stage a keeps it

	newcomer := o.worker(twoStages, onlyB)
	wantSame(t, "what a newcomer runs", newcomer.Stages()[0].Owned, nil)
	must(t, newcomer.Close())
	must(t, owner.Close())
	eventually.True(t, "the standby has the leases", func() bool { return readiness(standby) == "stopped" })
	wantSame(t, "what the standby runs", standby.Stages()[0].Owned, nil)
	wantSame(t, "results", o.results(), 0)

	wantSame(t, "launch", o.command(o.members(2), control.Launch, stageB), "b/0 running, b/1 running")
	o.wantMean(15)
}

func TestAStandbyTakesOverPaused(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for _, pipeline := range []string{oneStage, oneStage + "durable: true"} {
		o := newOperator(t, true)
		owner, standby := o.worker(pipeline, worker.Options{}), o.worker(pipeline, worker.Options{})
		o.send(10)
		o.wantMean(10)
		o.command(o.members(2), control.Pause, control.Request{})
		must(t, owner.Close())
		awaitSample(t, standby, `ringbus_partition_paused{partition="0",pipeline="two",stage="main"} 1`)
		eventually.True(t, "the standby is ready", func() bool { return readiness(standby) == "ready" })
		o.send(20)
		awaitSample(t, standby, `ringbus_lag_messages{partition="0",pipeline="two",stage="main"} 1`)
		wantSame(t, "resume", o.command(o.members(1), control.Resume, control.Request{}), "main/0 running")
		o.wantMean(15)
	}
}

func TestABarrierFollowsRecordsAcrossWorkers(t *testing.T) {
	t.Parallel()
	const messages, records = 200, 50
	o := newOperator(t, false)
	o.worker(twoStages, worker.Options{Stages: []string{"b"}})
	o.worker(twoStages, worker.Options{Stages: []string{"a"}})
	members, batch := o.members(2), bytes.Repeat([]byte("{\"value\":1}\n"), records)
	for key := range messages {
		must(t, o.client.Publish(fmt.Sprint("values.", key), batch))
	}
	must(t, o.client.Flush())
	wantSame(t, "barrier", o.command(members, control.Barrier, control.Request{Barrier: "done"}), "a/0 running, b/0 running, b/1 running")
	wantSame(t, "results", o.results(), messages*records)
}

func TestEachLevelOfResetKeepsWhatItSays(t *testing.T) {
	t.Parallel()
	for _, backend := range conformance.Names() {
		t.Run(backend, func(t *testing.T) {
			if backend != "go" {
				skipIfShort(t)
			}
			o := newOperator(t, false)
			w, members := o.worker(oneStage, worker.Options{Backend: worker.Backend(backend)}), o.members(1)
			o.send(16)
			o.wantMean(16)
			for restarts, c := range []struct {
				level, outcome string
				value          int
				mean           float64
			}{
				{control.Soft, "main/0 running", 0, 8},
				{control.Context, "main/0 running", 0, 4},
				{control.Hard, "main/0 running empty", 100, 100},
				{control.Full, "main/0 running empty", 7, 7},
			} {
				wantSame(t, c.level, o.command(members, control.Reset, control.Request{Level: c.level}), c.outcome)
				awaitSample(t, w, fmt.Sprint(`ringbus_executor_restarts_total{partition="0",pipeline="two",stage="main"} `, restarts))
				o.send(c.value)
				o.wantMean(c.mean)
			}
		})
	}
}

func TestAResetThatOnePartitionHoldsUpIsReportedOfNone(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	o := newOperator(t, false)
	pipeline := strings.Replace(twoStages, "b: {partitions", "a: {partitions", 1) + "lease: 10m\nmax_wait: 10m\n"
	w, members := o.worker(pipeline, worker.Options{Stages: []string{"a"}}), o.members(1) // nobody takes its records
	o.send(1)
	awaitSample(t, w, `ringbus_records_in_total{partition="0",pipeline="two",stage="a"} 1`)
	eventually.True(t, "the idle partition says why it was not reset", func() bool {
		said := o.command(members, control.Reset, control.Request{Stage: "a", Level: control.Context, Timeout: 0.2})
		return strings.Contains(said, "a/0: nothing was reset") && strings.Contains(said, "a/1: it was not reset, since partition 0")
	})
	o.command(members, control.Stop, stageA)
}

func TestAProfileCountsWhatPassesInItsWindow(t *testing.T) {
	t.Parallel()
	o := newOperator(t, false)
	o.worker(twoStages, worker.Options{})
	members, done := o.members(1), make(chan struct{})
	var publisher sync.WaitGroup
	defer publisher.Wait()
	defer close(done)
	publisher.Go(func() {
		for tick := time.Tick(time.Millisecond); ; {
			select {
			case <-tick:
				_ = o.client.Publish("values.k", []byte(`{"value":1}`)) // the profile shows whether any got through
			case <-done:
				return
			}
		}
	})
	eventually.True(t, "a profile shows the flow", func() bool {
		result, err := members.Send(t.Context(), control.VerbProfile, control.Request{Stage: "b", Window: 0.1})
		must(t, err)
		p := result.Responses[0].Profile
		k := p.Kernels[0]
		return p.Window >= 0.1 && p.InPerSecond > 0 && p.InPerSecond < 2000 && p.Latency != nil && p.Latency.P50 > 0 && p.Latency.P99 >= p.Latency.P50 &&
			k.Name == "second" && k.PerSecond > 0 && k.PerRound >= 1 && k.Keys == 1 && k.Handler != nil && p.Bottleneck == "none"
	})
}

func TestNoCommandLosesAnythingOfADurablePipeline(t *testing.T) {
	t.Parallel()
	o := newOperator(t, true)
	o.worker(twoStages+"durable: true\n", worker.Options{})
	members, mean := o.members(1), 0.0
	o.send(0)
	for _, c := range []struct {
		verb, undo control.Verb
		request    control.Request
	}{
		{control.Pause, control.Resume, stageA}, {control.Drain, control.Launch, stageA}, {control.Drain, control.Launch, stageB},
		{control.Stop, control.Launch, stageA}, {control.Stop, control.Launch, stageB},
		{verb: control.Reset, request: control.Request{Stage: "b", Level: control.Context}},
		{verb: control.Reset, request: control.Request{Stage: "b", Level: control.Full, Cancel: true}},
	} {
		words := o.command(members, c.verb, c.request)
		_, err := o.client.Request("values.k", []byte(`{"value":256}`), timeout) // the stream answers
		must(t, err)
		if c.undo != "" {
			words += ", " + o.command(members, c.undo, c.request)
		}
		words += ", " + o.command(members, control.Barrier, control.Request{Barrier: "done"})
		if !regexp.MustCompile(`^([ab]/\d \w+, )+a/0 running, b/0 running, b/1 running$`).MatchString(words) {
			t.Fatalf("%+v gives %s", c, words)
		}
		mean = (mean + 256) / 2
		wantSame(t, fmt.Sprintf("the stored result after %+v", c), o.lastStored("means.k"), fmt.Sprintf(`{"value":256,"mean":%v}`, mean))
	}
}

func (o *operator) lastStored(subject string) string {
	js, err := o.conn.JetStream()
	must(o.t, err)
	stream, err := js.Stream(o.t.Context(), "RING_two")
	must(o.t, err)
	m, err := stream.GetLastMsgForSubject(o.t.Context(), subject)
	must(o.t, err)
	return string(m.Data)
}
