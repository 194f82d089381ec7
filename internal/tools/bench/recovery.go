package bench

import (
	"context"
	"time"
)

// shortHistory is how many records the baseline of the row recovery-age has handled, at size 1.
const shortHistory = 1_000_000

// failover kills a worker that has records in flight. It times how long the standby takes to
// give their results, and that of a message sent after the kill.
func failover() *trial {
	m := ewmaPipeline{readings: singles, durable: true}
	return &trial{name: "failover", ringbus: true, run: func(ctx context.Context, t *turn) (s sample, err error) {
		owner, d, err := t.begin(ctx, m.stored, m.spec())
		if err != nil {
			return s, err
		}
		standby, err := t.start(ctx, m.spec())
		if err != nil {
			return s, err
		}
		if err := d.sendFor(ctx, t.scaled(turnLength/2)); err != nil {
			return s, err
		}
		killed := time.Now()
		owner.kill()
		if err := d.flood(ctx, 0); err != nil {
			return s, err
		}
		return sample{seconds: time.Since(killed).Seconds()}, stopAndVerify(ctx, standby, d)
	}}
}

// recovery kills a worker after so many records, and lets its lease run out. It times a new one, from
// its start to its first results. Every key then gets a record, whose result shows that its state is back.
func recovery(keys, records int) *trial {
	c := keyedPipeline{keys: keys}
	return &trial{name: "recovery", ringbus: true, run: func(ctx context.Context, t *turn) (s sample, err error) {
		first, d, err := t.begin(ctx, c.load, ringbusSpec(c.pipeline()))
		if err != nil {
			return s, err
		}
		if err := d.feed(ctx, records); err != nil {
			return s, err
		}
		first.kill()
		select {
		case <-time.After(keyedLease * 5 / 4):
		case <-ctx.Done():
		}
		began := time.Now()
		second, err := t.start(ctx, ringbusSpec(c.pipeline()))
		if err != nil {
			return s, err
		}
		if err := d.feed(ctx, 1); err != nil {
			return s, err
		}
		s.seconds = time.Since(began).Seconds()
		if err := d.feed(ctx, keys); err != nil {
			return s, err
		}
		return s, stopAndVerify(ctx, second, d)
	}}
}
