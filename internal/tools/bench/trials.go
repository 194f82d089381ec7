package bench

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
)

// trial is one worker under one load.
type trial struct {
	name    string
	newLoad func() load
	spec    processSpec
	run     func(context.Context, *turn) sample // is called once the worker is ready; its sample is ignored if the turn fails

	prepare      func(context.Context, *testbed) error // if set, is called first in each turn
	startsWorker bool                                  // run is called with no worker, and starts one
}

// At size 1, a worker is driven for so long after it has warmed up.
const turnLength = time.Second

func baselineSpec(r role) processSpec { return processSpec{Role: r, stamps: r == roleRelay} }
func ringbusSpec(pipeline string) processSpec {
	return processSpec{Role: roleRingbus, Pipeline: pipeline, stamps: true}
}

// newTrial is the trial that warms its worker up, lets measure drive it, and checks the results.
func newTrial(newLoad func() load, spec processSpec, measure func(context.Context, *turn) sample) *trial {
	return &trial{name: string(spec.Role), newLoad: newLoad, spec: spec, run: func(ctx context.Context, t *turn) sample {
		t.feed(ctx, int(float64(t.keys*t.records)*min(t.opts.Size, 1)))
		t.flood(ctx, t.scaled(turnLength/5))
		before, sent := t.worker().usage(), t.sent
		s := measure(ctx, t)
		after := t.worker().usage()
		s.cpuSeconds, s.mebibytes = (after.cpu-before.cpu).Seconds()/float64((t.sent-sent)*t.records), after.mebibytes
		t.stopAndVerify(ctx)
		return s
	}}
}

// throughputTrial measures the rate, from the first message sent to the last result received.
func throughputTrial(newLoad func() load, spec processSpec) *trial {
	return newTrial(newLoad, spec, func(ctx context.Context, t *turn) sample { return sample{rate: t.rateOver(ctx, t.scaled(turnLength))} })
}

// latencyTrial measures latency at so many messages a second. It counts from when each message
// was due, not from when it was sent, so a stall counts against all that it holds up.
func latencyTrial(perSecond int, newLoad func() load, spec processSpec) *trial {
	return newTrial(newLoad, spec, func(ctx context.Context, t *turn) sample {
		gap := time.Second / time.Duration(perSecond)
		count := max(int(t.scaled(2*turnLength)/gap), 1)
		t.results.recordArrivals(count)
		began := time.Now()
		t.failIf(t.pace(ctx, began, gap, count, 1))
		t.awaitResults(ctx)
		micros := make([]float64, count)
		for i, arrival := range t.results.times() {
			micros[i] = arrival.Sub(began.Add(time.Duration(i+1)*gap)).Seconds() * 1e6
		}
		slices.Sort(micros)
		return sample{median: micros[count/2], p99: micros[count*99/100]}
	})
}

// failover kills a worker that has records in flight. It times how long the standby takes to
// give their results, and that of a message sent after the kill.
func failover() *trial {
	m := ewmaPipeline{readings: singles, durable: true}
	return &trial{name: "failover", newLoad: m.stored, spec: m.spec(), run: func(ctx context.Context, t *turn) sample {
		owner := t.worker()
		t.startWorker(ctx)
		t.sendFor(ctx, t.scaled(turnLength/2))
		killed := time.Now()
		owner.kill()
		t.flood(ctx, 0)
		s := sample{seconds: time.Since(killed).Seconds()}
		t.stopAndVerify(ctx)
		return s
	}}
}

// recovery kills a worker after so many records, and lets its lease run out. It times a new one, from
// its start to its first results. Every key then gets a record, whose result shows that its state is back.
func recovery(keys, records int) *trial {
	c := keyedPipeline{keys: keys}
	return &trial{name: "recovery", newLoad: c.load, spec: ringbusSpec(c.pipeline()), run: func(ctx context.Context, t *turn) sample {
		t.feed(ctx, records)
		t.worker().kill()
		t.failIf(jsapi.Sleep(ctx, keyedLease*5/4))
		began := time.Now()
		t.startWorker(ctx)
		t.feed(ctx, 1)
		s := sample{seconds: time.Since(began).Seconds()}
		t.feed(ctx, keys)
		t.stopAndVerify(ctx)
		return s
	}}
}

const (
	overloadLength = time.Minute // at size 1
	overloadFactor = 3
	overloadSlices = 30 // memory is read after each

	// Messages are padded to offer this many bytes a second, so that even a slow worker's queue fills within seconds.
	overloadBytes = 24 << 20
	maxPadding    = 512 << 10
	// They go in bursts about so far apart, or waking for each would take the cores that the worker shares with the load.
	overloadGap = 20 * time.Millisecond
)

// overload offers three times the rate that a worker has just shown that it can hold. The kernel is a
// heavy one: three times a light one's rate is more than the server and the driver could carry.
func overload() *trial {
	job := options
	job.records = 10
	return &trial{name: "overload", newLoad: job.load, spec: ringbusSpec(job.pipeline()), run: func(ctx context.Context, t *turn) (s sample) {
		for range 3 {
			s.bestRate = max(s.bestRate, t.rateOver(ctx, t.scaled(turnLength)))
		}
		if ctx.Err() != nil { // there is no rate to multiply
			return s
		}
		offered := offerOverload(ctx, t, &s)
		t.failIf(t.sender.Flush())
		counts, err := t.worker().stop(ctx)
		t.failIf(err)
		handled, dropped := int(counts.Out), int(counts.Dropped)*t.records // a message that is dropped unread counts as one
		s.note = fmt.Sprintf("%.2f times the best rate was offered; of %d records, %d were handled, %d dead and %d dropped",
			offered/s.bestRate, t.sent*t.records, handled, counts.Dead, dropped)
		if handled+int(counts.Dead)+dropped != t.sent*t.records {
			t.failIf(fmt.Errorf("records are not accounted for: %s", s.note))
		}
		t.failIf(t.verifyAll(ctx, handled))
		return s
	}}
}

// offerOverload fills in a sample's rate and memory, and returns the records that it offered a second.
func offerOverload(ctx context.Context, t *turn, s *sample) (offered float64) {
	perSecond := overloadFactor * s.bestRate / float64(t.records)
	t.message = padded(t.message, min(int(overloadBytes/perSecond), maxPadding))
	burst := max(int(perSecond*overloadGap.Seconds()), 1)
	gap := time.Duration(float64(burst) / perSecond * float64(time.Second))
	count := max(int(t.scaled(overloadLength)/overloadSlices/gap), 1)

	began, sent, answered := time.Now(), t.sent, t.results.records.Load()
	for slice := 0; slice < overloadSlices && ctx.Err() == nil; slice++ {
		t.failIf(t.pace(ctx, began.Add(time.Duration(slice*count)*gap), gap, count, burst))
		peak := &s.earlierMebibytes
		if slice >= overloadSlices*2/3 {
			peak = &s.mebibytes
		}
		*peak = max(*peak, t.worker().usage().mebibytes)
		t.failIf(t.verify()) // a minute's results may be too many to keep
	}
	offered = float64((t.sent-sent)*t.records) / time.Since(began).Seconds()
	t.failIf(t.results.await(ctx, int(answered)+1)) // a very short run may have had none yet
	s.rate = float64(t.results.records.Load()-answered) / time.Since(began).Seconds()
	return offered
}

// padded puts spaces after each payload that is shorter than size.
func padded(message func(int) (string, []byte), size int) func(int) (string, []byte) {
	spaces := bytes.Repeat([]byte(" "), size)
	var payload []byte
	return func(i int) (string, []byte) {
		subject, own := message(i)
		payload = append(append(payload[:0], own...), spaces[min(len(own), size):]...)
		return subject, payload
	}
}
