package durable

import (
	"context"
	"math"
	"sync"
	"sync/atomic"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/streamreader"
)

const noLimit = math.MaxUint64

// entryReader reads one partition's entries from the log, in order, for the ingress.
type entryReader struct {
	conn       *bus.Conn
	options    streamreader.Options // all but From and OnFailure
	stop       *stopSequence
	limitMoved chan struct{} // signalled when stop or limit has changed

	consumer *streamreader.Reader // nil until start
	taken    []streamreader.Message

	limit     atomic.Uint64 // no entry above it is delivered; like stop, but for this partition alone
	delivered atomic.Uint64 // the sequence of the last entry delivered, or the base that reading started from
	atLimit   atomic.Bool   // the next entry lies above stop or limit
	unread    streamreader.Gauge
}

// start reads the entries after a sequence. If reading fails later, fail is called.
func (r *entryReader) start(ctx context.Context, after uint64, fail func(error)) (err error) {
	options := r.options
	options.From, options.OnFailure = after+1, func(err error) { fail(asStreamLoss(options.Stream, err)) }
	if r.consumer, err = streamreader.Follow(ctx, r.conn, options); err != nil {
		return asStreamLoss(options.Stream, err)
	}
	r.taken = nil
	r.unread.Held.Store(0)
	r.unread.Watch(r.consumer)
	r.delivered.Store(after)
	r.atLimit.Store(false)
	return nil
}

// close ends the reading, if it was started.
func (r *entryReader) close() {
	if r.consumer != nil {
		r.unread.Watch(nil)
		r.consumer.Close()
		r.consumer = nil
	}
}

// next returns the next entry, or nil if none waits. It is valid until the next call.
func (r *entryReader) next() *streamreader.Message {
	if len(r.taken) == 0 {
		if r.taken = r.consumer.Take(); len(r.taken) == 0 {
			return nil
		}
		r.unread.Held.Store(int64(len(r.taken)))
	}
	m := &r.taken[0]
	if limit := min(r.stop.seq.Load(), r.limit.Load()); m.Seq > limit {
		r.atLimit.Store(limit > 0)
		return nil
	}
	r.taken = r.taken[1:]
	r.delivered.Store(m.Seq)
	r.unread.Held.Store(int64(len(r.taken)))
	return m
}

// stopSequence is where a worker's partitions of one stage stop reading when it drains. They so
// stop at one position even though inputs keep coming, which a change of their number needs.
type stopSequence struct {
	seq  atomic.Uint64 // noLimit until it is chosen, and zero while it is being chosen
	once sync.Once
}

// choose makes the log's end the stop sequence, once, and returns that, or zero if the server
// did not say where the end is. Reading pauses first, so no partition can have passed it.
func (s *stopSequence) choose(ctx context.Context, r *logReader) uint64 {
	s.once.Do(func() {
		s.seq.Store(0)
		if info, err := r.describe(ctx); err == nil {
			s.seq.Store(info.State.LastSeq)
		} else {
			s.seq.Store(noLimit)
		}
	})
	if seq := s.seq.Load(); seq != noLimit {
		return seq
	}
	return 0
}

// stopSequences holds a worker's stopSequence for each stage.
type stopSequences struct {
	mu      sync.Mutex
	byStage map[string]*stopSequence
}

// of returns the one for a partition that starts now. One that has been chosen belongs to an earlier drain, and is replaced.
func (s *stopSequences) of(stage string) *stopSequence {
	s.mu.Lock()
	defer s.mu.Unlock()
	if stop := s.byStage[stage]; stop == nil || stop.seq.Load() != noLimit {
		s.byStage[stage] = &stopSequence{}
		s.byStage[stage].seq.Store(noLimit)
	}
	return s.byStage[stage]
}
