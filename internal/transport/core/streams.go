package core

import (
	"context"
	"errors"
	"maps"
	"slices"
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
// last_per_subject input, and each that feeds lookups) is loaded, other streams are not read. The lookups go first.
type streams struct {
	*common
	inputs []*streamInput
	timed  []*streamInput // those that are among the stage's time sources
	ready  chan struct{}  // signalled when an input has a batch or a confirmation

	// slowest is the input that holds time back, while it has a backlog. The other timed ones wait, or their
	// records would only be held. Only the ingress uses it.
	slowest  *streamInput
	repeated bool // what [transport.Delivery] says of the message that next gave last; likewise

	from            atomic.Pointer[positions] // where the kernels' state was saved, and so where reading begins
	load            atomic.Uint64             // counts the times that reference data had to be loaded again
	unloaded        atomic.Int64              // the reference inputs that the ingress has not had whole in this load
	unloadedLookups atomic.Int64              // those of them that feed lookups
	postponed       atomic.Bool               // a drain leaves the rest, even of the open batches, to the next owner

	restart func(context.Context) error // as in [transport.Controls]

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
	stale   atomic.Bool        // its lookups may have missed a delete, and wait for the next executor to be loaded again
	unread  streamreader.Gauge // it holds the batch that is being handed over

	batches  chan batch // holds one, and its reader waits for accepted
	accepted chan struct{}
	open     batch        // what the ingress is going through
	left     atomic.Int64 // the messages in open, for other goroutines

	streamTime

	start    stream.Position // where the input's start lay when the partition started
	position stream.Position // the end of the last batch that the ingress has had whole; zero if there is none
	reported uint64          // if it feeds lookups, the messages up to this sequence have had their dead letters
}

func (in *streamInput) isReference() bool { return in.Loads }

// batch is this partition's messages among some of one stream.
type batch struct {
	messages   []transport.Message
	seqs       []uint64 // of those
	begin, end stream.Position
	load       uint64    // which load it belongs to,
	completes  bool      // and whether it ends its input's part of that
	behind     bool      // more waits in the stream
	skipped    ring.Time // when the last of the messages was stored, if that one is another partition's
}

func newStreams(c *common) *streams {
	s := &streams{common: c, ready: make(chan struct{}, 1)}
	s.life, s.end = context.WithCancelCause(context.Background())
	for i := range c.Stage.Inputs {
		if in := &c.Stage.Inputs[i]; in.Stream != "" {
			opts := stream.Options{Input: in, Filter: in.Filter(c.Index), Log: c.Log, AcceptLoss: c.AcceptLoss, Waits: c.Waits}
			if c.Saved == nil {
				opts.LossAdvice = "start the worker again to begin anew at start: " + string(in.Start)
			}
			input := &streamInput{index: i, reload: make(chan struct{}, 1), Options: opts, batches: make(chan batch, 1), accepted: make(chan struct{}, 1)}
			input.source, input.demandChanged = c.Stage.SourceOf(i), make(chan struct{}, 1)
			if s.inputs = append(s.inputs, input); input.source >= 0 {
				s.timed = append(s.timed, input)
			}
			if input.Loads = c.Stage.LoadsFirst(i); input.Loads {
				s.countUnloaded(input, 1)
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
			from := positions{} // not all of fixed, which may have the position of lookups that are loaded again
			maps.Copy(from, *s.from.Load())
			for topic := range unsaved {
				from[topic] = fixed[topic]
			}
			s.from.Store(&from)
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
	for _, in := range s.timed {
		s.readers.Go(func() { s.confirmOnDemand(in) })
	}
	s.readers.Go(func() {
		if s.startReaders(true) && s.startReaders(false) {
			ready()
		}
	})
}

// startReaders waits until each stream of reference data, or each other, is open and not loading. It returns false if one has failed.
func (s *streams) startReaders(reference bool) bool {
	var starting sync.WaitGroup
	for _, in := range s.inputs {
		if in.isReference() != reference {
			continue
		}
		starting.Add(1)
		started := sync.OnceFunc(starting.Done)
		s.readers.Go(func() {
			defer started()
			for s.life.Err() == nil {
				err := s.read(in, started)
				if errors.Is(err, stream.ErrStale) {
					err = s.reloadLookups(in, err)
				}
				if err != nil {
					s.end(err)
				}
			}
		})
	}
	starting.Wait()
	return s.life.Err() == nil
}

// read reads a stream until it fails, the source stops or it is to be loaded again.
func (s *streams) read(in *streamInput, started func()) error {
	load, loading := s.load.Load(), in.isReference()
	r, err := stream.Open(s.life, s.Bus, s.optionsOf(in))
	if err != nil {
		return err
	}
	defer r.Close()
	in.unread.Watch(r.Reader)
	for behind := false; ; {
		if !loading {
			started()
		}
		failed := r.Err() != nil // before the Take, which then leaves nothing behind
		b := s.take(in, r, behind)
		b.load, b.completes = load, loading && !b.end.Loading && b.end.Seq >= in.start.History && (in.Input.Lookup == nil || r.Loaded())
		if len(b.messages) > 0 || b.completes || b.end.Seq != in.handled.Load() || b.behind != behind {
			in.unread.Held.Store(int64(len(b.messages)))
			in.batches <- b
			lifecycle.Signal(s.ready)
			select {
			case <-in.accepted:
			case <-s.life.Done():
				return nil
			}
		}
		switch behind = b.behind; {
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

// take makes a batch of what waits in a reader. behind is that of the batch before.
func (s *streams) take(in *streamInput, r *stream.Reader, behind bool) batch {
	taken, now := r.Take(), ring.Time(s.clock.Physical())
	b := batch{begin: r.Position(), messages: make([]transport.Message, 0, len(taken)), behind: behind}
	for _, m := range taken {
		r.Advance(m)
		switch b.behind = m.Pending > 0; {
		case m.Msg == nil: // its time is not the server's
		case transport.Takes(s.Stage, s.Index, in.index, m.Msg.Subject):
			b.messages = append(b.messages, transport.Message{Msg: m.Msg, Input: in.index, At: now, Stored: ring.Time(m.At.UnixNano())})
			b.seqs, b.skipped = append(b.seqs, m.Seq), 0
		default:
			b.skipped = ring.Time(m.At.UnixNano())
		}
	}
	b.end = r.Position()
	return b
}

// holds reports that next has a message of an input. It accepts the batches that wait, until one has.
func (s *streams) holds(in *streamInput) bool {
	if s.postponed.Load() || s.unloadedLookups.Load() > 0 && in.Input.Lookup == nil {
		return false
	}
	for len(in.open.messages) == 0 {
		if len(in.batches) == 0 {
			return false
		}
		s.accept(in, <-in.batches)
	}
	if in.source < 0 || s.unloaded.Load() > 0 { // no other source is read while reference data loads
		return true
	}
	return !in.paused.Load() && (s.slowest == nil || s.slowest == in || !s.slowest.open.behind || s.life.Err() != nil)
}

// holdsAny reports that next has a message of some input, or of some reference data.
func (s *streams) holdsAny(onlyReference bool) bool {
	if s.slowest != nil && !onlyReference {
		s.holds(s.slowest) // its next batch may end the others' wait
	}
	return slices.ContainsFunc(s.inputs, func(in *streamInput) bool { return (in.isReference() || !onlyReference) && s.holds(in) })
}

// next gives the ingress an input's next message, if one waits.
func (s *streams) next(in *streamInput) (m transport.Message, found bool) {
	if !s.holds(in) {
		return m, false
	}
	b := &in.open
	m, b.messages[0], b.messages = b.messages[0], m, b.messages[1:]
	in.left.Store(int64(len(b.messages)))
	s.repeated = in.noteGiven(b.seqs[0])
	b.seqs = b.seqs[1:]
	if len(b.messages) == 0 {
		s.finish(in)
	}
	return m, true
}

// accept opens a batch, unless it is reference data from before a reload.
func (s *streams) accept(in *streamInput, b batch) {
	in.unread.Held.Store(0)
	lifecycle.Signal(in.accepted)
	if in.isReference() && b.load != s.load.Load() {
		return
	}
	in.left.Store(int64(len(b.messages)))
	if in.open = b; len(b.messages) == 0 {
		s.finish(in)
	}
}

func (s *streams) finish(in *streamInput) {
	b := &in.open
	in.position, in.progress = b.end, max(in.progress, b.skipped)
	in.handled.Store(b.end.Seq)
	if b.completes {
		s.countUnloaded(in, -1)
		lifecycle.Signal(s.ready) // an input that was passed over may go on
	}
}

// leave returns how far the ingress has got, and leaves the rest in the streams. The ingress must have ended.
func (s *streams) leave() positions {
	s.postponed.Store(true)
	return s.handledSoFar()
}

// handledSoFar returns how far the ingress has got. That must not be running.
func (s *streams) handledSoFar() positions {
	reached := positions{}
	for _, in := range s.inputs {
		if b := in.open; len(b.messages) > 0 {
			in.position = b.begin
			in.position.Seq = b.seqs[0] - 1
		}
		if in.position.Stream != "" {
			reached[in.Input.Topic] = in.position
		}
	}
	return reached
}

// reloadReference starts the reference data again, for kernels that have gone back to an older state. The ingress must not be running.
func (s *streams) reloadReference() {
	s.load.Add(1)
	var inputs, lookups int64
	for _, in := range s.inputs {
		if in.isReference() {
			if inputs++; in.Input.Lookup != nil {
				lookups++
			}
			in.open, in.position = batch{}, s.optionsOf(in).From
			in.handled.Store(0)
			lifecycle.Signal(in.reload)
		}
	}
	s.unloaded.Store(inputs)
	s.unloadedLookups.Store(lookups)
}

// ends returns where each stream ends now, or nothing if they are no longer read.
func (s *streams) ends(ctx context.Context) (ends []confirmation, _ error) {
	for _, in := range s.inputs {
		if lifecycle.Reached(s.life.Done()) {
			return nil, nil
		}
		end, err := s.confirm(ctx, in)
		if err != nil {
			return nil, err
		}
		ends = append(ends, end)
	}
	return ends, nil
}

// reached reports that the ingress has had all up to some ends, or will have no more. It may leave out the streams that are paused.
func (s *streams) reached(ends []confirmation, exceptPaused bool) bool {
	for i, end := range ends {
		if in := s.inputs[i]; s.unloaded.Load() > 0 || in.handled.Load() < end.seq && (!exceptPaused || !in.paused.Load()) {
			return s.life.Err() != nil
		}
	}
	return true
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
