package durable

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/internal/natsx/streamreader"
	"github.com/ringbus/ringbus/internal/partition"
)

const (
	noLimit = math.MaxUint64

	// finishPatience is how long a stopping partition reads on toward its stage's finish line.
	finishPatience = 3 * time.Second
	finishPoll     = 2 * time.Millisecond
)

// reading is the side of a journal that the ingress uses.
type reading struct {
	tail    *streamreader.Tail // nil until Resume
	relay   func()             // ends the goroutine that passes on the tail's signals
	entries []streamreader.Message
	ready   chan struct{}

	wantsTick chan struct{}

	line    *finishLine
	cutoff  atomic.Uint64 // like the line, but this partition's own
	handed  atomic.Uint64 // the last entry given, or the base that it resumed from
	blocked atomic.Bool   // the next entry lies beyond the line or the cutoff
	lag     atomic.Uint64
}

func (j *Journal) startReading(ctx context.Context, after uint64) error {
	t, err := streamreader.Follow(ctx, j.store.bus, streamreader.Options{
		Stream: j.store.name, Filters: j.filters, From: after + 1, Log: j.log, Sharers: int(j.store.partitionCount()),
	})
	if err != nil {
		return j.store.explain(err)
	}
	relaying, stop := context.WithCancel(j.life)
	var relay sync.WaitGroup
	relay.Go(func() {
		for relaying.Err() == nil {
			select {
			case <-t.Ready():
				if signal(j.ready); t.Err() != nil {
					j.halt(j.store.explain(t.Err()))
				}
			case <-relaying.Done():
			}
		}
	})
	j.tail, j.entries, j.relay = t, nil, func() { stop(); relay.Wait() }
	j.handed.Store(after)
	j.blocked.Store(false)
	return nil
}

func (j *Journal) stopReading() {
	if j.tail != nil {
		j.relay()
		j.tail.Close()
		j.tail = nil
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Next implements [stage.Journal].
func (j *Journal) Next() (partition.Entry, bool) {
	if len(j.entries) == 0 {
		if j.entries = j.tail.Take(); len(j.entries) == 0 {
			return partition.Entry{}, false
		}
	}
	m := &j.entries[0]
	if limit := min(j.line.limit.Load(), j.cutoff.Load()); m.Seq > limit {
		j.blocked.Store(limit > 0)
		return partition.Entry{}, false
	}
	j.entries = j.entries[1:]
	j.handed.Store(m.Seq)
	j.lag.Store(m.Pending)
	return partition.Entry{Msg: m.Msg, Seq: m.Seq, At: m.At}, true
}

// Ready implements [stage.Journal].
func (j *Journal) Ready() <-chan struct{} { return j.ready }

// Lag implements [stage.Journal].
func (j *Journal) Lag() uint64 { return j.lag.Load() }

// CatchUp implements [stage.Journal].
func (j *Journal) CatchUp(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(j.life, func() { cancel(errEnded) })()
	if err := j.catchUpImports(ctx); err != nil {
		return err
	}
	last, err := j.store.lastOf(ctx, j.filters)
	if err == nil {
		err = j.await(ctx, func() bool { return j.next.Position.Seq >= last })
	}
	if err != nil {
		return err
	}
	return j.Flush(ctx)
}

// finishLine is where the partitions of one stage in a worker stop reading. With one line
// they stop at one position though inputs keep coming, which a change of their number needs.
type finishLine struct {
	limit atomic.Uint64 // noLimit until it is drawn, and zero while it is
	once  sync.Once
}

func (s *Store) finishLine(stage string) *finishLine {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := s.lines[stage]; l == nil || l.limit.Load() != noLimit {
		s.lines[stage] = &finishLine{}
		s.lines[stage].limit.Store(noLimit)
	}
	return s.lines[stage]
}

// draw returns the line. Reading pauses first, so no partition has passed it.
func (l *finishLine) draw(ctx context.Context, s *Store) uint64 {
	l.once.Do(func() {
		l.limit.Store(0)
		if info, err := s.describe(ctx); err == nil {
			l.limit.Store(info.State.LastSeq)
		} else {
			l.limit.Store(noLimit)
		}
	})
	return l.limit.Load()
}

// Stop implements [stage.Journal].
func (j *Journal) Stop(ctx context.Context) {
	if ctx.Err() != nil {
		return
	}
	if err := j.finish(ctx); err != nil && ctx.Err() == nil {
		j.halt(err)
	}
}

// finish reads on to the line, for a while, and commits a snapshot that leaves nothing to replay.
func (j *Journal) finish(ctx context.Context) error {
	line := j.line.draw(ctx, j.store)
	if line == noLimit {
		line = 0
	}
	signal(j.ready)
	last, err := j.store.lastOf(ctx, j.filters)
	for began := time.Now(); err == nil && j.handed.Load() < last && !j.blocked.Load() && time.Since(began) < finishPatience; {
		err = pause(ctx, finishPoll)
	}
	if err := j.basing.take(ctx); err != nil {
		return err
	}
	defer j.basing.give()
	for ; err == nil; err = pause(ctx, retryPause) {
		at := j.reached()
		j.cutoff.Store(max(j.handed.Load(), at.Seq+min(at.Steps, 1)))
		signal(j.ready)
		c, failed := j.stage.Checkpoint(ctx)
		if failed != nil {
			continue // another executor is on its way
		}
		from := max(c.Seq, j.latest().Base)
		base, err := j.store.quietUntil(ctx, j.filters, from, max(line, j.reached().Seq))
		if err != nil {
			return err
		}
		if (partition.Position{Seq: base}).Before(j.reached()) {
			continue // a replay is under way
		}
		j.cutoff.Store(0)
		return j.rebase(ctx, c, base, true)
	}
	return err
}
