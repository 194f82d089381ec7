package core

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/ringbus/ringbus/internal/state/saved"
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
	from              atomic.Pointer[positions] // where the kernels' state was saved, and so where reading begins
	load              atomic.Uint64             // counts the times that reference data had to be loaded again
	unloaded          atomic.Int64              // the reference inputs that the ingress has not had whole in this load
	postponed         atomic.Bool               // a drain leaves the rest, even of the open batches, to the next owner

	life    context.Context
	end     context.CancelCauseFunc // with the cause, if a stream fails
	readers sync.WaitGroup
}

// positions says, by topic, how far each stream has been handled.
type positions = map[string]stream.Position

type streamInput struct {
	stream.Options
	index   int
	reload  chan struct{}      // has reference data loaded again
	handled atomic.Uint64      // the ingress has had all up to this sequence
	unread  streamreader.Gauge // it holds the batch that is being handed over

	start    stream.Position // where the input's start lay when the partition started
	position stream.Position // the end of the last batch that the ingress has had whole; zero if there is none
}

func (in *streamInput) isReference() bool { return in.Input.Start == plan.StartLastPerSubject }

// batchQueue carries batches to the ingress.
type batchQueue struct {
	batches chan batch   // nil if no input uses it
	open    batch        // what the ingress is going through
	left    atomic.Int64 // the messages in open, for other goroutines
}

// batch is this partition's messages among some of one stream.
type batch struct {
	messages   []transport.Message
	seqs       []uint64 // of those
	from       *streamInput
	begin, end stream.Position
	load       uint64 // which load it belongs to,
	completes  bool   // and whether it ends its input's part of that
}

func newStreams(c *common) *streams {
	s := &streams{common: c}
	s.life, s.end = context.WithCancelCause(context.Background())
	for i := range c.Stage.Inputs {
		if in := &c.Stage.Inputs[i]; in.Stream != "" {
			s.reference.batches, s.others.batches = make(chan batch), make(chan batch)
			opts := stream.Options{Input: in, Filter: in.Filter(c.Index), Log: c.Log, AcceptLoss: c.AcceptLoss}
			if c.Saved == nil {
				opts.LossAdvice = "start the worker again to begin anew at start: " + string(in.Start)
			}
			s.inputs = append(s.inputs, &streamInput{index: i, reload: make(chan struct{}, 1), Options: opts})
			if in.Start == plan.StartLastPerSubject {
				s.unloaded.Add(1)
			}
		}
	}
	return s
}

// findStarts checks every stream, and fixes what counts as new before any time goes into loading.
func (s *streams) findStarts(ctx context.Context) (err error) {
	unsaved := positions{}
	for _, in := range s.inputs {
		if in.start, err = stream.StartPosition(ctx, s.Bus, s.optionsOf(in)); err != nil {
			return err
		}
		if in.Input.Start == plan.StartNew && (*s.from.Load())[in.Input.Topic].Stream == "" {
			unsaved[in.Input.Topic] = in.start
		}
	}
	if len(unsaved) > 0 && s.Saved != nil {
		if fixed, err := s.Saved.FixStarts(ctx, unsaved); err == nil {
			s.from.Store(&fixed)
		} else if !errors.Is(err, saved.ErrUnavailable) { // of which the worker has warned
			return err
		}
	}
	for _, in := range s.inputs {
		in.position = s.optionsOf(in).From
	}
	return nil
}

// optionsOf has an input read on from its saved position or, if it has none, from its start.
func (s *streams) optionsOf(in *streamInput) stream.Options {
	opts := in.Options
	if from := (*s.from.Load())[in.Input.Topic]; from.Stream == in.Input.Stream {
		opts.From = from
	} else if in.Input.Start == plan.StartNew {
		opts.From = in.start
	}
	return opts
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

// read reads a stream until it fails, the source stops or it is to be loaded again.
func (s *streams) read(in *streamInput, to *batchQueue, started func()) error {
	load, loading := s.load.Load(), in.isReference()
	r, err := stream.Open(s.life, s.Bus, s.optionsOf(in))
	if err != nil {
		return err
	}
	defer r.Close()
	in.unread.Watch(r.Reader)
	for {
		if !loading {
			started()
		}
		failed := r.Err() != nil // before the Take, which then leaves nothing behind
		b := s.take(in, r)
		b.load, b.completes = load, loading && !b.end.Loading && b.end.Seq >= in.start.History
		if len(b.messages) > 0 || b.completes || b.end.Seq != in.handled.Load() {
			in.unread.Held.Store(int64(len(b.messages)))
			select {
			case to.batches <- b:
				in.unread.Held.Store(0)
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
	b := batch{from: in, begin: r.Position(), messages: make([]transport.Message, 0, len(taken))}
	for _, m := range taken {
		if r.Advance(m); m.Msg != nil && transport.Takes(s.Stage, s.Index, in.index, m.Msg.Subject) {
			b.messages = append(b.messages, transport.Message{Msg: m.Msg, Input: in.index, At: now})
			b.seqs = append(b.seqs, m.Seq)
		}
	}
	b.end = r.Position()
	return b
}

// holds reports that next has a message without receiving from a channel.
func (s *streams) holds(q *batchQueue) bool { return len(q.open.messages) > 0 && !s.postponed.Load() }

// next gives the ingress a queue's next message, if one waits.
func (s *streams) next(q *batchQueue) (m transport.Message, found bool) {
	if s.postponed.Load() {
		return m, false
	}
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
	q.left.Store(int64(len(b.messages)))
	b.seqs = b.seqs[1:]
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
	q.left.Store(int64(len(b.messages)))
	if q.open = b; len(b.messages) == 0 {
		s.finish(&b)
	}
}

func (s *streams) finish(b *batch) {
	b.from.position = b.end
	b.from.handled.Store(b.end.Seq)
	if b.completes {
		s.unloaded.Add(-1)
	}
}

// leave returns how far the ingress has got, and leaves the rest in the streams. The ingress must have ended.
func (s *streams) leave() positions {
	for _, q := range []*batchQueue{&s.reference, &s.others} {
		if b := q.open; len(b.messages) > 0 {
			b.from.position = b.begin
			b.from.position.Seq = b.seqs[0] - 1
		}
		q.open = batch{}
	}
	reached := positions{}
	for _, in := range s.inputs {
		if in.position.Stream != "" {
			reached[in.Input.Topic] = in.position
		}
	}
	return reached
}

// reloadReference starts the reference data again, for kernels that have gone back to an older state. The ingress must not be running.
func (s *streams) reloadReference() {
	s.load.Add(1)
	s.reference.open = batch{}
	var inputs int64
	for _, in := range s.inputs {
		if in.isReference() {
			inputs++
			in.position = s.optionsOf(in).From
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
