package partition

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport/stream"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// streamSource reads the inputs that are in users' streams, and leaves the others to a coreSource.
//
// A goroutine for each stream hands over one portion at a time. While the ingress takes none,
// the stream is not read, so nothing of it is ever dropped. Until the reference data (each
// last_per_subject input) is in, other streams are not read and core messages stay queued.
type streamSource struct {
	core    *coreSource
	log     *slog.Logger
	streams []*streamInput

	reference, others lane
	load              atomic.Uint64 // counts the times that reference data had to be loaded again
	unloaded          atomic.Int64  // the reference inputs that the ingress has not had whole in this load

	reading chan struct{} // closed once every stream is being read, and the reference data is in
	life    context.Context
	end     context.CancelCauseFunc // with the cause, if a stream fails
	readers sync.WaitGroup

	turn int // the ingress's own
}

type streamInput struct {
	stream.Options
	index   int
	again   chan struct{} // has reference data loaded again
	handled atomic.Uint64 // the ingress has had all up to this sequence
	pending atomic.Uint64 // about how many follow it
}

func (in *streamInput) isReference() bool { return in.Input.Start == plan.StartLastPerSubject }

// lane carries portions to the ingress.
type lane struct {
	portions chan portion
	open     portion // the ingress's own
}

// portion is a partition's share of some messages of one stream.
type portion struct {
	deliveries       []delivery
	from             *streamInput
	through, pending uint64
	load             uint64 // which it belongs to,
	completes        bool   // and whether it ends its input's part of that
}

// withStreams returns core itself if no input has a stream.
func withStreams(opts Options, core *coreSource) source {
	s := &streamSource{core: core, log: opts.Log, reading: make(chan struct{})}
	s.reference.portions, s.others.portions = make(chan portion), make(chan portion)
	for i := range opts.Stage.Inputs {
		if in := &opts.Stage.Inputs[i]; in.Stream != "" {
			s.streams = append(s.streams, &streamInput{index: i, again: make(chan struct{}, 1), Options: stream.Options{
				Input: in, Filter: in.Filter(opts.Index), Log: opts.Log,
				WayOut: "start the worker again to begin anew at start: " + string(in.Start),
			}})
			if in.Start == plan.StartLastPerSubject {
				s.unloaded.Add(1)
			}
		}
	}
	if len(s.streams) == 0 {
		return core
	}
	s.life, s.end = context.WithCancelCause(context.Background())
	return s
}

// open checks every stream, and fixes what is new before any time goes into loading.
func (s *streamSource) open(ctx context.Context) error {
	for _, in := range s.streams {
		start, err := stream.Begin(ctx, s.core.bus, in.Options)
		if err != nil {
			return err
		}
		if in.Input.Start == plan.StartNew {
			in.From = start
		}
	}
	s.core.subs = make([]*nats.Subscription, len(s.core.share.stage.Inputs)) // a nil one refuses every call
	for i, in := range s.core.share.stage.Inputs {
		if in.Stream != "" {
			continue
		}
		var err error
		if s.core.subs[i], err = s.core.bus.Subscribe(ctx, in.Filter(s.core.share.index), s.core.arrivals); err != nil {
			s.core.unsubscribe()
			return err
		}
	}
	s.readers.Go(func() {
		if s.start(&s.reference) && s.start(&s.others) {
			close(s.reading)
		}
	})
	return nil
}

// start has a lane's streams read, and waits until each is open and not loading. It returns false if one has failed.
func (s *streamSource) start(to *lane) bool {
	var starting sync.WaitGroup
	for _, in := range s.streams {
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
func (s *streamSource) read(in *streamInput, to *lane, started func()) error {
	load, loading := s.load.Load(), in.isReference()
	f, err := stream.Open(s.life, s.core.bus, in.Options)
	if err != nil {
		return err
	}
	defer f.Close()
	for {
		if !loading {
			started()
		}
		failed := f.Err() != nil // before the Take, which then leaves nothing behind
		p := s.pack(in, f)
		p.load, p.completes = load, loading && !f.Position().Loading
		if len(p.deliveries) > 0 || p.completes || p.through != in.handled.Load() {
			select {
			case to.portions <- p:
			case <-s.life.Done():
				return nil
			}
		}
		switch {
		case failed:
			return f.Err()
		case p.completes:
			loading = false
			started()
		}
		select {
		case <-f.Ready():
		case <-in.again:
			if s.load.Load() != load {
				return nil
			}
		case <-s.life.Done():
			return nil
		}
	}
}

// pack takes what waits in a feed.
func (s *streamSource) pack(in *streamInput, f *stream.Feed) portion {
	taken, now := f.Take(), ring.Time(s.core.clock.Physical())
	p := portion{from: in, deliveries: make([]delivery, 0, len(taken))}
	for _, m := range taken {
		if f.Pass(m); m.Msg != nil && s.core.share.takes(in.Input, m.Msg.Subject) {
			p.deliveries = append(p.deliveries, delivery{msg: m.Msg, input: in.index, at: now})
		}
		p.pending = m.Pending
	}
	p.through = f.Position().Seq
	return p
}

// reload starts the reference data again, for kernels that have lost their state. The ingress must not be running.
func (s *streamSource) reload() {
	s.load.Add(1)
	s.reference.open = portion{}
	var inputs int64
	for _, in := range s.streams {
		if in.isReference() {
			inputs++
			in.handled.Store(0)
			select {
			case in.again <- struct{}{}:
			default:
			}
		}
	}
	s.unloaded.Store(inputs)
}

// loading reports that nothing but reference data may be handled yet.
func (s *streamSource) loading() bool { return s.unloaded.Load() > 0 && !s.ended() }

// next lets reference data, other streams and subscriptions take turns.
func (s *streamSource) next() (d delivery, ok bool) {
	if s.loading() {
		if len(s.core.arrivals) > 0 {
			s.core.gather(nil)
		}
		if d, ok = s.nextIn(&s.reference); ok || s.loading() {
			return d, ok
		}
	}
	for tried := 0; tried < 3 && !ok; tried++ {
		switch s.turn = (s.turn + 1) % 3; s.turn {
		case 0:
			d, ok = s.nextIn(&s.reference)
		case 1:
			d, ok = s.nextIn(&s.others)
		default:
			d, ok = s.core.next()
		}
	}
	return d, ok
}

func (s *streamSource) nextIn(l *lane) (d delivery, ok bool) {
	p := &l.open
	for len(p.deliveries) == 0 {
		select {
		case next := <-l.portions:
			s.accept(l, next)
		default:
			return d, false
		}
	}
	d, p.deliveries[0], p.deliveries = p.deliveries[0], d, p.deliveries[1:]
	if len(p.deliveries) == 0 {
		s.finish(p)
	}
	return d, true
}

func (s *streamSource) accept(l *lane, p portion) {
	if l == &s.reference && p.load != s.load.Load() {
		return
	}
	if l.open = p; len(p.deliveries) == 0 {
		s.finish(&p)
	}
}

func (s *streamSource) finish(p *portion) {
	p.from.handled.Store(p.through)
	p.from.pending.Store(p.pending)
	if p.completes {
		s.unloaded.Add(-1)
	}
}

func (s *streamSource) await(ctx context.Context, wake alarms) {
	others, stopped := s.others.portions, s.core.stopped
	if s.loading() {
		others = nil
	}
	if len(s.reference.open.deliveries) > 0 || others != nil && (len(s.others.open.deliveries) > 0 || s.core.head < len(s.core.queue)) {
		return
	}
	if s.core.sawStop {
		stopped = nil
	}
	select {
	case p := <-s.reference.portions:
		s.accept(&s.reference, p)
	case p := <-others:
		s.accept(&s.others, p)
	case m := <-s.core.arrivals:
		s.core.gather(m)
	case <-stopped:
		s.core.sawStop = true
	case <-wake.tick:
	case <-wake.frames:
	case <-wake.poked:
	case <-ctx.Done():
	}
}

func (s *streamSource) hold(ctx context.Context, freed <-chan struct{}) { s.core.hold(ctx, freed) }

func (s *streamSource) stop(ctx context.Context) {
	s.end(nil)
	s.readers.Wait()
	s.core.stop(ctx)
}

func (s *streamSource) ended() bool { return s.core.ended() }
