package bench

import (
	"bytes"
	"context"
	"fmt"
	"time"
)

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
	return &trial{name: "overload", ringbus: true, run: func(ctx context.Context, t *turn) (s sample, err error) {
		p, d, err := t.begin(ctx, job.load, ringbusSpec(job.pipeline()))
		if err != nil {
			return s, err
		}
		for range 3 {
			best, err := d.rateOver(ctx, t.scaled(turnLength))
			if err != nil {
				return s, err
			}
			s.bestRate = max(s.bestRate, best)
		}
		offered, err := offerOverload(ctx, t.scaled(overloadLength), p, d, &s)
		if err != nil {
			return s, err
		}
		if err := d.sender.Flush(); err != nil {
			return s, err
		}
		counts, err := p.stop(ctx)
		if err != nil {
			return s, err
		}
		handled, dropped := int(counts.Out), int(counts.Dropped)*d.records // a message that is dropped unread counts as one
		s.note = fmt.Sprintf("%.2f times the best rate was offered; of %d records, %d were handled, %d dead and %d dropped",
			offered/s.bestRate, d.sent*d.records, handled, counts.Dead, dropped)
		if handled+int(counts.Dead)+dropped != d.sent*d.records {
			return s, fmt.Errorf("records are not accounted for: %s", s.note)
		}
		return s, d.verifyAll(ctx, handled)
	}}
}

// offerOverload fills in a sample's rate and memory, and returns the records that it offered a second.
func offerOverload(ctx context.Context, length time.Duration, p *process, d *driver, s *sample) (offered float64, err error) {
	perSecond := overloadFactor * s.bestRate / float64(d.records)
	d.message = padded(d.message, min(int(overloadBytes/perSecond), maxPadding))
	burst := max(int(perSecond*overloadGap.Seconds()), 1)
	gap := time.Duration(float64(burst) / perSecond * float64(time.Second))
	count := max(int(length/overloadSlices/gap), 1)

	began, sent, answered := time.Now(), d.sent, d.results.records.Load()
	for slice := range overloadSlices {
		if err := d.pace(ctx, began.Add(time.Duration(slice*count)*gap), gap, count, burst); err != nil {
			return 0, err
		}
		peak := &s.earlierMebibytes
		if slice >= overloadSlices*2/3 {
			peak = &s.mebibytes
		}
		*peak = max(*peak, p.usage().mebibytes)
		if err := d.verify(); err != nil { // a minute's results may be too many to keep
			return 0, err
		}
	}
	offered = float64((d.sent-sent)*d.records) / time.Since(began).Seconds()
	err = d.results.await(ctx, int(answered)+1) // a very short run may have had none yet
	s.rate = float64(d.results.records.Load()-answered) / time.Since(began).Seconds()
	return offered, err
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
