package bench

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// At size 1, a worker is driven for so long after it has warmed up.
const turnLength = time.Second

func baselineSpec(r role) processSpec { return processSpec{Role: r, stamps: r == roleRelay} }
func ringbusSpec(pipeline string) processSpec {
	return processSpec{Role: roleRingbus, Pipeline: pipeline, stamps: true}
}

// loader makes a fresh load, and writes the files that its pipeline needs to a folder.
type loader func(dir string) (load, error)

// newTrial is the trial that starts a worker, warms it up, lets measure drive it, and checks the results.
func newTrial(newLoad loader, spec processSpec, measure func(context.Context, *turn, *process, *driver) (sample, error)) *trial {
	return &trial{name: string(spec.Role), ringbus: spec.Role == roleRingbus, run: func(ctx context.Context, t *turn) (s sample, err error) {
		p, d, err := t.begin(ctx, newLoad, spec)
		if err != nil {
			return s, err
		}
		if err := d.feed(ctx, int(float64(d.keys*d.records)*min(t.opts.Size, 1))); err != nil {
			return s, err
		}
		if err := d.flood(ctx, t.scaled(turnLength/5)); err != nil {
			return s, err
		}
		before, sent := p.usage(), d.sent
		if s, err = measure(ctx, t, p, d); err != nil {
			return s, err
		}
		after := p.usage()
		s.cpuSeconds, s.mebibytes = (after.cpu-before.cpu).Seconds()/float64((d.sent-sent)*d.records), after.mebibytes
		return s, stopAndVerify(ctx, p, d)
	}}
}

// stopAndVerify stops a worker, and checks that it has given a right result for each record, and no more.
func stopAndVerify(ctx context.Context, p *process, d *driver) error {
	counts, err := p.stop(ctx)
	if err != nil {
		return err
	}
	if counts.Dead+counts.Dropped > 0 {
		return fmt.Errorf("%d records became dead letters and %d were dropped", counts.Dead, counts.Dropped)
	}
	return d.verifyAll(ctx, d.sent*d.records)
}

// throughputTrial measures the rate, from the first message sent to the last result received.
func throughputTrial(newLoad loader, spec processSpec) *trial {
	return newTrial(newLoad, spec, func(ctx context.Context, t *turn, _ *process, d *driver) (s sample, err error) {
		s.rate, err = d.rateOver(ctx, t.scaled(turnLength))
		return s, err
	})
}

// latencyTrial measures latency at so many messages a second. It counts from when each message
// was due, not from when it was sent, so a stall counts against all that it holds up.
func latencyTrial(perSecond int, newLoad loader, spec processSpec) *trial {
	return newTrial(newLoad, spec, func(ctx context.Context, t *turn, _ *process, d *driver) (sample, error) {
		gap := time.Second / time.Duration(perSecond)
		count := max(int(t.scaled(2*turnLength)/gap), 1)
		d.results.recordArrivals(count)
		began := time.Now()
		if err := d.pace(ctx, began, gap, count, 1); err != nil {
			return sample{}, err
		}
		if err := d.awaitResults(ctx); err != nil {
			return sample{}, err
		}
		var micros []float64
		for i, arrival := range d.results.times() {
			micros = append(micros, arrival.Sub(began.Add(time.Duration(i+1)*gap)).Seconds()*1e6)
		}
		slices.Sort(micros)
		return sample{median: micros[len(micros)/2], p99: micros[len(micros)*99/100]}, nil
	})
}
