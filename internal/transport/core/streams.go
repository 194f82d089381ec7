package core

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/ringbus/ringbus/internal/worker/lifecycle"

	"github.com/ringbus/ringbus/internal/natsx/streamreader"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/stream"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// streams reads the inputs that are in users' streams.
//
// A goroutine for each stream hands over one batch at a time. While the ingress takes none,
// the stream is not read, so nothing of it is ever dropped. Until the reference data (each
// last_per_subject input) is loaded, other streams are not read.
type streams struct {
	*common
	inputs []*streamInput

	reference, others batchQueue
	load              atomic.Uint64 // counts the times that reference data had to be loaded again
	unloaded          atomic.Int64  // the reference inputs that the ingress has not had whole in this load

	life    context.Context
	end     context.CancelCauseFunc // with the cause, if a stream fails
	readers sync.WaitGroup
}

type streamInput struct {
	stream.Options
	index   int
	reload  chan struct{} // has reference data loaded again
	handled atomic.Uint64 // the ingress has had all up to this sequence
	pending atomic.Uint64 // about how many follow it
}

func (in *streamInput) isReference() bool { return in.Input.Start == plan.StartLastPerSubject }

// batchQueue carries batches to the ingress.
type batchQueue struct {
	batches chan batch // nil if no input uses it
	open    batch      // what the ingress is going through
}

// batch is this partition's messages among some of one stream.
type batch struct {
	messages         []transport.Message
	from             *streamInput
	through, pending uint64 // the last sequence that it covers, and how many follow
	load             uint64 // which load it belongs to,
	completes        bool   // and whether it ends its input's part of that
}

func newStreams(c *common) *streams {
	s := &streams{common: c}
	s.life, s.end = context.WithCancelCause(context.Background())
	for i := range c.Stage.Inputs {
		if in := &c.Stage.Inputs[i]; in.Stream != "" {
			s.reference.batches, s.others.batches = make(chan batch), make(chan batch)
			s.inputs = append(s.inputs, &streamInput{index: i, reload: make(chan struct{}, 1), Options: stream.Options{
				Input: in, Filter: in.Filter(c.Index), Log: c.Log,
				LossAdvice: "start the worker again to begin anew at start: " + string(in.Start),
			}})
			if in.Start == plan.StartLastPerSubject {
				s.unloaded.Add(1)
			}
		}
	}
	return s
}

// findStarts checks every stream, and fixes what counts as new before any time goes into loading.
func (s *streams) findStarts(ctx context.Context) error {
	for _, in := range s.inputs {
		start, err := stream.StartPosition(ctx, s.Bus, in.Options)
		if err != nil {
			return err
		}
		if in.Input.Start == plan.StartNew {
			in.From = start
		}
	}
	return nil
}

// start calls ready once every stream is being read and the reference data is loaded. It does not wait for that.
func (s *streams) start(ready func()) {
	if len(s.inputs) == 0 {
		ready()
		return
	}
	s.readers.Go(func() {
		if s.startReaders(&s.reference) && s.startReaders(&s.others) {
			ready()
		}
	})
}

// startReaders waits until each stream of a queue is open and not loading. It returns false if one has failed.
func (s *streams) startReaders(to *batchQueue) bool {
	var starting sync.WaitGroup
	for _, in := range s.inputs {
		if in.isReference() != (to == &s.reference) {
			continue
		}
		starting.Add(1)
		started := sync.OnceFunc(starting.Done)
		s.readers.Go(func() {
			defer started()
			for s.life.Err() == nil {
				if err := s.read(in, to, started); err != nil {
					s.end(err)
				}
			}
		})
	}
	starting.Wait()
	return s.life.Err() == nil
}

// read reads a stream from its start, until it fails, the source stops or it is to be loaded again.
func (s *streams) read(in *streamInput, to *batchQueue, started func()) error {
	load, loading := s.load.Load(), in.isReference()
	r, err := stream.Open(s.life, s.Bus, in.Options)
	if err != nil {
		return err
	}
	defer r.Close()
	for {
		if !loading {
			started()
		}
		failed := r.Err() != nil // before the Take, which then leaves nothing behind
		b := s.take(in, r)
		b.load, b.completes = load, loading && !r.Position().Loading
		if len(b.messages) > 0 || b.completes || b.through != in.handled.Load() {
			select {
			case to.batches <- b:
			case <-s.life.Done():
				return nil
			}
		}
		switch {
		case failed:
			return r.Err()
		case b.completes:
			loading = false
			started()
		}
		select {
		case <-r.Ready():
		case <-in.reload:
			if s.load.Load() != load {
				return nil
			}
		case <-s.life.Done():
			return nil
		}
	}
}

// take makes a batch of what waits in a reader.
func (s *streams) take(in *streamInput, r *stream.Reader) batch {
	taken, now := r.Take(), ring.Time(s.clock.Physical())
	b := batch{from: in, messages: make([]transport.Message, 0, len(taken))}
	for _, m := range taken {
		if r.Advance(m); m.Msg != nil && transport.Takes(s.Stage, s.Index, in.index, m.Msg.Subject) {
			b.messages = append(b.messages, transport.Message{Msg: m.Msg, Input: in.index, At: now})
		}
		b.pending = m.Pending
	}
	b.through = r.Position().Seq
	return b
}

// next gives the ingress a queue's next message, if one waits.
func (s *streams) next(q *batchQueue) (m transport.Message, found bool) {
	b := &q.open
	for len(b.messages) == 0 {
		select {
		case next := <-q.batches:
			s.accept(q, next)
		default:
			return m, false
		}
	}
	m, b.messages[0], b.messages = b.messages[0], m, b.messages[1:]
	if len(b.messages) == 0 {
		s.finish(b)
	}
	return m, true
}

// accept opens a batch, unless it is reference data from before a reload.
func (s *streams) accept(q *batchQueue, b batch) {
	if q == &s.reference && b.load != s.load.Load() {
		return
	}
	if q.open = b; len(b.messages) == 0 {
		s.finish(&b)
	}
}

func (s *streams) finish(b *batch) {
	b.from.handled.Store(b.through)
	b.from.pending.Store(b.pending)
	if b.completes {
		s.unloaded.Add(-1)
	}
}

// reloadReference starts the reference data again, for kernels that have lost their state. The ingress must not be running.
func (s *streams) reloadReference() {
	s.load.Add(1)
	s.reference.open = batch{}
	var inputs int64
	for _, in := range s.inputs {
		if in.isReference() {
			inputs++
			in.handled.Store(0)
			lifecycle.Signal(in.reload)
		}
	}
	s.unloaded.Store(inputs)
}

// catchUp returns once the ingress has had all that the streams hold now, or will have no more.
func (s *streams) catchUp(ctx context.Context) error {
	for _, in := range s.inputs {
		if lifecycle.Reached(s.life.Done()) {
			break
		}
		info, err := streamreader.Describe(ctx, s.Bus, in.Input.Stream, s.Log)
		if err != nil {
			return err
		}
		if err := poll(ctx, func() bool {
			return in.handled.Load() >= info.State.LastSeq && s.unloaded.Load() == 0 || s.life.Err() != nil
		}); err != nil {
			return err
		}
	}
	return nil
}

// lag returns about how many messages wait in the streams.
func (s *streams) lag() (lag uint64) {
	for _, in := range s.inputs {
		lag += in.pending.Load()
	}
	return lag
}

func (s *streams) stop() {
	s.end(nil)
	s.readers.Wait()
}

// err says why a stream could not be read on, if one could not.
func (s *streams) err() error {
	if err := context.Cause(s.life); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}
