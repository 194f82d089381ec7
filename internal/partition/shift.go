package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

const (
	// An executor that fails within briefLife, before it was given anything, is replaced at most maxFutile times in a row.
	briefLife = time.Second
	maxFutile = 5
)

var errReplaced = errors.New("the executor was replaced on request")

// executorError is the end of an executor that another could take over from.
type executorError struct{ error }

func (e executorError) Unwrap() error { return e.error }

// shift is the time of one executor.
type shift struct {
	partition *executor.Instance
	close     func() error // frees the partition, once
	began     time.Time

	retired context.Context // ends to stop its ingress and its kernels; its cause is why
	retire  context.CancelCauseFunc

	kept     *Checkpoint   // on core NATS, the state that the next shift starts with, if any
	lost     Loss          // set before relieved is closed
	relieved chan struct{} // closed once the next shift's kernels run
}

// Loss is what the replacement of an executor has cost.
type Loss struct {
	Records uint64 // that were in flight, and became dead letters
	State   bool   // the kernels started empty
}

func newShift(partition *executor.Instance) *shift {
	sh := &shift{partition: partition, close: sync.OnceValue(partition.Close), began: time.Now(), relieved: make(chan struct{})}
	sh.retired, sh.retire = context.WithCancelCause(context.Background())
	return sh
}

// why returns nil unless the shift was retired.
func (sh *shift) why() error { return context.Cause(sh.retired) }

// Close frees the stage's executor, after Run has returned. Call it in place of that of Options.Partition.
func (s *Runner) Close() error { return s.shift.Load().close() }

// Replace puts a new executor in the place of the present one, and returns once it runs. With keepState, it first
// waits for what is in flight. A stage that has a journal loses nothing either way.
func (s *Runner) Replace(ctx context.Context, keepState bool) (Loss, error) {
	if s.opts.Restart == nil {
		return Loss{}, errors.New("this stage cannot start another executor")
	}
	ending := make(chan *shift, 1)
	if !keepState || s.opts.Journal != nil {
		sh := s.shift.Load()
		sh.retire(errReplaced)
		ending <- sh
	} else if err := s.send(ctx, func(ctx context.Context, g *ingress) error {
		c, err := g.checkpoint(ctx)
		if sh := s.shift.Load(); err == nil {
			sh.kept = &c
			sh.retire(errReplaced)
			ending <- sh
			<-ctx.Done() // so that nothing more is pushed
		}
		return err
	}); err != nil {
		return Loss{}, err
	}
	sh := <-ending
	select {
	case <-sh.relieved:
		return sh.lost, nil
	case <-s.done:
		return Loss{}, cmp.Or(s.err, errEnded)
	case <-ctx.Done():
		return Loss{}, context.Cause(ctx)
	}
}

// work runs one shift after another, until a drain is complete or something fails that no executor can mend.
func (s *Runner) work(ctx context.Context) error {
	for futile := 0; ; {
		sh := s.shift.Load()
		err := s.runShift(ctx, sh)
		failed, ok := errors.AsType[executorError](err)
		if !ok || ctx.Err() != nil || s.opts.Restart == nil {
			return err
		}
		idle := s.ingress.origins.flushed.Load() == shm.Start
		if futile++; !idle || time.Since(sh.began) > briefLife || errors.Is(err, errReplaced) {
			futile = 0
		}
		if futile > maxFutile {
			return fmt.Errorf("the executor keeps failing as soon as it starts: %w", failed.error)
		}
		if err := s.relieve(ctx, sh, failed.error); err != nil {
			return err
		}
	}
}

func (s *Runner) runShift(ctx context.Context, sh *shift) error {
	feeding, stopFeeding := context.WithCancel(ctx)
	defer context.AfterFunc(sh.retired, stopFeeding)()
	context.AfterFunc(feeding, sh.partition.Stop)
	var feeder sync.WaitGroup
	feeder.Go(func() { s.ingress.run(feeding) })
	err := s.runEgress(ctx, sh, feeding.Done())
	stopFeeding()
	feeder.Wait()
	if _, ended := errors.AsType[executorError](err); ended && sh.why() != nil {
		return executorError{sh.why()}
	}
	return err
}

// relieve accounts for what a shift's executor held, and starts the next.
func (s *Runner) relieve(ctx context.Context, sh *shift, cause error) (err error) {
	s.ingress.count()
	from := Resumption{Checkpoint: s.ingress.clocks()}
	switch asked := errors.Is(cause, errReplaced); {
	case s.opts.Journal != nil && asked, sh.kept != nil:
		s.opts.Log.Info("replacing the executor; its state is kept")
	case s.opts.Journal != nil:
		s.opts.Log.Error("replacing the executor; its state is recovered from the log", "cause", cause)
		held := s.held()
		if err := s.opts.Journal.RecordCrash(ctx, held, len(held) > 0 && s.egress.ledger.hasStored(held[0]), cause); err != nil {
			return err
		}
	default:
		sh.lost = Loss{Records: s.buryInFlight(ctx, cause), State: true}
		s.reloadStreams()
		level := slog.LevelError
		if asked {
			level = slog.LevelWarn
		}
		s.opts.Log.Log(ctx, level, "replacing the executor; its kernels start with empty state", "cause", cause, "dead_letters", sh.lost.Records)
	}
	if s.opts.tickDue = 0; sh.kept != nil {
		from.Checkpoint, s.opts.tickDue = *sh.kept, s.ingress.tickDue
	}
	s.counters.restarts.Add(1)
	defer s.keepQueueing(ctx)()
	_ = sh.close() // it fails for the cause that has been logged
	var partition *executor.Instance
	for range maxFutile {
		if partition, err = s.opts.Restart(ctx); err == nil || ctx.Err() != nil {
			break
		}
	}
	if err != nil {
		return fmt.Errorf("%w; and no other executor starts: %w", cause, err)
	}
	s.shift.Store(newShift(partition))
	defer close(sh.relieved)
	return s.resume(ctx, from)
}

// keepQueueing stands in for the ingress at the source, so that only the queue's own bounds drop a message.
func (s *Runner) keepQueueing(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var holder sync.WaitGroup
	holder.Go(func() {
		for ctx.Err() == nil {
			s.source.hold(ctx, nil)
		}
	})
	return func() { cancel(); holder.Wait() }
}

// resume gives the present shift its state, its ingress and its egress. A journal knows better than at.
func (s *Runner) resume(ctx context.Context, at Resumption) (err error) {
	if s.opts.Journal != nil {
		if at, err = s.opts.Journal.Resume(ctx); err != nil {
			return err
		}
	}
	partition := s.shift.Load().partition
	if at.Kernels != nil {
		if err := partition.Restore(ctx, at.Kernels); err != nil {
			s.shift.Load().retire(fmt.Errorf("restoring its state: %w", err))
		}
	}
	at.Kernels = nil
	s.assemble(partition, at)
	return nil
}

// assemble makes an ingress and an egress for an executor.
func (s *Runner) assemble(partition *executor.Instance, at Resumption) {
	opts, to := s.opts, sink(s.opts.Bus)
	opts.Executor, opts.resumed = partition, at
	table, stamping := newOrigins(opts.Stage, partition.Inlet.Window()), opts
	if opts.Journal != nil {
		// Outputs are stamped as timing has it, so that clock must not reach the inputs.
		opts.clock, stamping.clock = clockAt(at.Clock, opts), clockAt(at.Stamp, opts)
		table.places, to = make([]RecordID, len(table.entries)), opts.Journal
	}
	s.ingress = newIngress(opts, s.source, s.links, table, &s.counters)
	s.egress = newEgress(stamping, to, s.links, table, &s.counters)
}

func clockAt(last uint64, opts Options) *hlc.Clock {
	clock := hlc.New(nil, opts.Plan.MaxDrift)
	if last > 0 {
		clock.FollowAt(0, hlc.Stamp(last-1))
	}
	return clock
}
