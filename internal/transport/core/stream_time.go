package core

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/streamreader"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// confirmInterval returns the least time between two confirmations of a stream by one partition. All of a stage's may ask at once.
func confirmInterval(partitions int) time.Duration {
	return max(20*time.Millisecond, time.Duration(partitions)*5*time.Millisecond)
}

// streamTime is how far a stream has been read, by the clock of the server that stores it.
type streamTime struct {
	source int // in Timing.Sources; -1 if the input is handled on arrival

	// Only the ingress uses these.
	progress ring.Time // all that was stored before this has been given
	given    ring.Time // the last progress that was delivered

	paused  atomic.Bool
	pending atomic.Pointer[confirmation] // becomes progress once the ingress has had its sequence

	// The ingress signals demandChanged if it wants less than confirmOnDemand sleeps for, or has used pending.
	wanted, sleepsFor atomic.Int64
	demandChanged     chan struct{}
}

// confirmation says that all which a stream stored before at has a sequence up to seq.
type confirmation struct {
	seq uint64
	at  ring.Time // zero if the stream is not a time source
}

// offer makes a confirmation the pending one, unless that is later.
func (t *streamTime) offer(c confirmation) {
	for {
		if was := t.pending.Load(); was != nil && was.at >= c.at || t.pending.CompareAndSwap(was, &c) {
			return
		}
	}
}

// noteDemand takes up what the ingress asks of each stream.
func (s *streams) noteDemand(demand *transport.Demand) {
	if len(demand.Progress) == 0 {
		return
	}
	s.slowest = nil
	for _, in := range s.timed {
		if paused := demand.Paused[in.source]; paused != in.paused.Load() {
			in.paused.Store(paused)
		}
		if wanted := int64(demand.Progress[in.source]); wanted != in.wanted.Load() {
			if in.wanted.Store(wanted); wanted < in.sleepsFor.Load() {
				lifecycle.Signal(in.demandChanged)
			}
		}
		if in.source == demand.Slowest {
			s.slowest = in
		}
	}
}

// progressed returns an input whose progress has not been delivered, or nil.
func (s *streams) progressed() *streamInput {
	for _, in := range s.timed {
		if c := in.pending.Load(); c != nil && in.handled.Load() >= c.seq && in.pending.CompareAndSwap(c, nil) {
			in.progress = max(in.progress, c.at)
			lifecycle.Signal(in.demandChanged)
		}
		if in.progress > in.given {
			return in
		}
	}
	return nil
}

// confirm asks the server where a stream ends and, for a time source, at what time.
func (s *streams) confirm(ctx context.Context, in *streamInput) (c confirmation, _ error) {
	describe := streamreader.Describe
	if in.source >= 0 {
		describe = streamreader.DescribeEnd
	}
	info, err := describe(ctx, s.Bus, in.Input.Stream, s.Log)
	if err != nil {
		return c, err
	}
	if c.seq = info.State.LastSeq; in.source >= 0 && info.Created.Equal(in.start.Created) { // or else the reader is about to fail
		c.at = ring.Time(info.TimeStamp.UnixNano())
	}
	return c, nil
}

// confirmOnDemand confirms a stream whenever the server's clock has reached the progress that the ingress wants.
// It has one confirmation pending at most, so it asks nothing during a backlog or a pause.
func (s *streams) confirmOnDemand(in *streamInput) {
	var confirmed ring.Time
	var skew time.Duration // by which the server's clock is ahead, or a little less; known once confirmed is
	timer := time.NewTimer(0)
	defer timer.Stop()
	for s.life.Err() == nil {
		in.sleepsFor.Store(int64(transport.Never))
		var due <-chan time.Time
		switch wanted := ring.Time(in.wanted.Load()); {
		case in.pending.Load() != nil:
			in.sleepsFor.Store(0)
		case wanted <= confirmed || wanted == transport.Never:
		case confirmed != 0 && time.Until(time.Unix(0, int64(wanted))) > skew:
			in.sleepsFor.Store(int64(wanted))
			timer.Reset(time.Until(time.Unix(0, int64(wanted)).Add(-skew)))
			due = timer.C
		default:
			in.sleepsFor.Store(0)
			pause := jsapi.RetryDelay // after a failure, which the reader reports
			if c, err := s.confirm(s.life, in); err == nil && c.at != 0 {
				confirmed, skew, pause = c.at, time.Until(time.Unix(0, int64(c.at))), confirmInterval(s.Stage.Partitions)
				in.offer(c)
				lifecycle.Signal(s.ready)
			}
			_ = jsapi.Sleep(s.life, pause) // the loop sees if that has ended
			continue
		}
		select {
		case <-due:
		case <-in.demandChanged:
		case <-s.life.Done():
		}
	}
}
