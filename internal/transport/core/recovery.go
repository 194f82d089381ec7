package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/saved"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/causal"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// errOutOfTime is why a drain leaves records behind at its cutoff.
var errOutOfTime = errors.New("the drain ran out of time")

// errRequestOpen is why a whole drain drops results, where no state is saved.
var errRequestOpen = errors.New("the partition has stopped in the middle of a request")

// recovery has at most the state of the last clean stop. Each executor starts from that, unless a planned
// replacement gives it the present state or none. The records that a failed one held become dead letters.
type recovery struct {
	*common
	source *source
	sink   *sink
	next   *transport.Start // what Recover has left for Resume; nil at first
}

func (r *recovery) Resume(ctx context.Context) (start transport.Start, err error) {
	if r.next != nil {
		start, *r.next = *r.next, transport.Start{}
	} else if start, err = r.load(ctx, false); err != nil {
		return start, err
	}
	start.Inputs, start.Outputs, start.KeepsHeld = r.clock, r.clock, r.Saved != nil
	start.MaxOrigins, start.MayRead = maxOrigins(r.Stage), r.source.mayRead
	r.source.repeatProgress()
	if start.TicksFrom == 0 {
		start.TicksFrom = cmp.Or(ring.Time(r.clock.Physical()), 1) // a test's clock may stand at zero, which here would mean unknown
	}
	return start, nil
}

// load returns the state of the last clean stop, and has the streams read on from there.
// failed says that an executor of this run has moved on from that state, and was lost.
func (r *recovery) load(ctx context.Context, failed bool) (start transport.Start, err error) {
	var state saved.State
	if r.Saved != nil {
		if state, err = r.Saved.Load(ctx); err != nil {
			return start, err
		}
	}
	if r.Standby != nil {
		state = r.Standby.withUnsaved(partitionID{r.Stage.Name, r.Index}, r.Previous, state)
	}
	if state.Backlog != nil && !failed {
		if r.source.saved, err = decodeBacklog(r.Stage, state.Backlog); err != nil {
			return start, fmt.Errorf("cannot read the input that was saved with the state: %w", err)
		}
		r.source.afterCrash = state.Crashed
	}
	if err := r.source.streams.checkLookups(ctx, &state); err != nil {
		return start, err
	}
	r.source.streams.from.Store(&state.Streams)
	now := ring.Time(r.clock.Physical())
	start.Checkpoint = state.Checkpoint
	r.setBack(&start.Checkpoint, now)
	r.clock.Follow(hlc.Stamp(start.Clock))
	// Where streams are read again from that stop, the ticks have their records again, and may not have run before.
	if start.TicksFrom = start.Now; state.Crashed && !failed && !r.Stage.Timing.Retained {
		start.RepeatedUntil = now
	}
	switch age := time.Since(state.SavedAt).Round(time.Millisecond).String(); {
	case state.SavedAt.IsZero() && state.Crashed && !failed:
		r.Log.Warn("the last owner did not stop cleanly, and none ever has; the kernels start with empty state")
	case state.SavedAt.IsZero():
	case state.Crashed || failed:
		r.Log.Warn("resuming from the last clean stop; later changes of state are lost", "saved", state.SavedAt.UTC().Format(time.RFC3339), "age", age)
	default:
		r.Log.Info("resuming from the last clean stop", "age", age)
	}
	return start, nil
}

// setBack moves a checkpoint's time and stamps back to the present, if they come from a clock that was ahead.
// Otherwise time would stand still, or every record be late, until this clock had caught up.
func (r *recovery) setBack(c *snapshot.Checkpoint, now ring.Time) {
	ahead, stampsAhead := time.Duration(c.Now-now), hlc.Stamp(c.Clock).Time().Sub(time.Unix(0, int64(now)))
	if r.Stage.Timing.Event { // a record's own time may be ahead, and says little of the stamps
		ahead -= greatestLateness(r.Plan)
	} else {
		stampsAhead = ahead
	}
	if max(ahead, stampsAhead) <= r.Plan.MaxDrift {
		return
	}
	r.Log.Warn("the state was saved under a clock that was ahead of this one; time and stamps go back", "by", max(ahead, stampsAhead).Round(time.Second).String())
	c.Now, c.Clock, c.TickStamp, c.Sorter.Watermarks = min(c.Now, now), 0, 0, nil
	for i := range c.Kernels {
		c.Kernels[i].Stamp = 0
	}
	for i := range c.Sorter.Held {
		held := &c.Sorter.Held[i]
		if held.At = min(held.At, now); !r.Stage.Timing.Event {
			held.Time = min(held.Time, now)
		}
	}
}

func greatestLateness(p *plan.Plan) (lateness time.Duration) {
	for _, st := range p.Stages {
		for _, in := range st.Inputs {
			if in.EventTime != nil {
				lateness = max(lateness, in.EventTime.Lateness)
			}
		}
	}
	return lateness
}

func (*recovery) Preserve(ctx context.Context, save func(context.Context) error) error {
	return save(ctx)
}

func (r *recovery) Recover(ctx context.Context, stopped transport.Interruption) (_ transport.Loss, err error) {
	r.next = &transport.Start{Resumption: transport.Resumption{Checkpoint: stopped.State}}
	if stopped.Saved {
		r.next.TicksFrom = stopped.TickDue - 1
		r.source.streams.dropStaleRows(&r.next.Checkpoint)
		r.Log.Info("replacing the executor; its state is kept")
		return transport.Loss{}, nil
	}
	r.sink.allowed = 0
	lost := transport.Loss{Records: stopped.DeadLetter(ctx, stopped.Cause), State: true}
	level, outcome := slog.LevelError, "its kernels start with empty state"
	if stopped.Planned {
		level = slog.LevelWarn
	} else if r.Saved != nil {
		outcome = "its kernels go back to the last clean stop"
	}
	r.Log.Log(ctx, level, "replacing the executor; "+outcome, "cause", stopped.Cause, "dead_letters", lost.Records)
	if stopped.Planned || r.Saved == nil {
		r.source.streams.from.Store(&positions{})
	} else if *r.next, err = r.load(ctx, true); err != nil {
		return lost, err
	}
	// The input goes on from where it is, so the held records are the present ones, whatever state the kernels have.
	r.next.Sorter, r.next.RepeatedUntil = stopped.State.Sorter, stopped.State.Now
	r.source.streams.reloadReference()
	return lost, nil
}

// Close finds only feedback left after a whole drain, unless that reached its cutoff.
func (r *recovery) Close(ctx context.Context, left transport.Unfinished, cause error) error {
	r.source.announcer.close()
	var unsent []causal.Frame
	if l := r.source.links; l != nil {
		defer l.stop()
		if cause == nil && r.source.receives() {
			r.source.frames.add(l.takeRest(ctx)...)
		}
		var unread []causal.Frame
		unread, unsent = l.Close()
		r.source.frames.add(unread...)
	}
	r.sink.allowed, r.source.closing = 0, true
	described := r.source.subs.describe()
	r.source.subs.release()
	reached := r.source.streams.leave()
	var unkept error
	switch {
	case cause == nil && r.source.suspending:
		unkept = r.suspend(ctx, left, reached, described)
	case cause == nil:
		unkept = r.keep(ctx, left, reached)
	case r.source.suspending:
		r.source.subs.unsubscribe()
	}
	if cause == nil {
		unsent = append(unsent, r.source.frames.takeAll()...)
	}
	dropped, err := left.Abandon(ctx, unsent, cause)
	if err == nil {
		// After a break nothing is left to send, and the bus has reported what was in doubt.
		if err = r.Bus.Flush(ctx); errors.Is(err, nats.ErrDisconnected) {
			err = nil
		}
	}
	if cause == nil && len(r.source.subs.queued()) > 0 {
		queued, _ := left.Abandon(oneTry, nil, errOutOfTime) // its sink has no try left, so it counts them as dropped
		dropped, err = dropped+queued, cmp.Or(err, errOutOfTime)
	}
	if err = cmp.Or(cause, err); dropped > 0 {
		err = fmt.Errorf("%w; %d records were dropped", cmp.Or(err, errRequestOpen), dropped)
	}
	if cause != nil && r.Saved != nil {
		r.Log.Warn("the partition has ended without saving its state, so its next owner resumes from the last clean stop")
	}
	return errors.Join(cmp.Or(err, r.source.streams.err()), unkept)
}

// keep hands the backlog over or saves it, and saves the state. What it can keep in neither way stays queued.
func (r *recovery) keep(ctx context.Context, left transport.Unfinished, reached positions) error {
	if end := r.drainEnd.Load(); end != nil { // the backlog gets only a part of the time that is left, and the run's context has no deadline
		var cancel func()
		ctx, cancel = context.WithDeadlineCause(ctx, *end, errOutOfTime)
		defer cancel()
	}
	rest := r.source.takeBacklog()
	if r.handOver(ctx, rest) {
		// Should the successor crash, the next owner goes back to this stop, at which earlier stages had sent those frames.
		err := r.save(ctx, left, reached, backlog{frames: rest.frames})
		if errors.Is(err, saved.ErrBacklog) {
			r.Log.Warn("a crash of the successor would lose the records from other stages that it was given", "cause", err)
			return nil
		}
		return err
	}
	toSave := rest
	if r.Discards() || r.Saved == nil {
		toSave = backlog{}
	}
	err := r.save(ctx, left, reached, toSave)
	if err == nil && !toSave.empty() {
		r.Log.Info("saved the input that the drain had no time for; the next owner handles it first", "backlog", rest.size())
		return nil
	}
	if r.source.prependBacklog(rest); len(rest.frames) > 0 && !r.Discards() {
		err = errors.Join(err, fmt.Errorf("%w; %d records from other stages became dead letters", errOutOfTime, backlog{frames: rest.frames}.size()))
	}
	return err
}

// handOver reports whether a successor has taken a backlog.
func (r *recovery) handOver(ctx context.Context, rest backlog) bool {
	if r.source.handover.successor == "" {
		return false
	}
	err := r.source.handover.finish(ctx, rest)
	if err != nil {
		r.Log.Warn("what is published until the partition has a new owner may be lost", "cause", err)
	}
	return err == nil
}

func (r *recovery) save(ctx context.Context, left transport.Unfinished, reached positions, rest backlog) error {
	if r.Saved == nil {
		return nil
	}
	var encoded []byte
	if !rest.empty() {
		encoded = rest.encode(r.Stage)
	}
	checkpoint, err := left.Checkpoint(ctx)
	if checkpoint.Loaded = r.source.streams.loaded(reached); err == nil {
		err = r.Saved.Save(ctx, checkpoint, reached, encoded)
	}
	if err != nil && !errors.Is(err, saved.ErrBacklog) {
		if held := len(checkpoint.Sorter.Held); held > 0 {
			r.dropped.Add(uint64(held))
			err = fmt.Errorf("%w; %d records that were held for sorting were dropped", err, held)
		}
		return fmt.Errorf("the state was not saved, so the next owner resumes from the last clean stop: %w", err)
	}
	r.OnSaved()
	return err
}
