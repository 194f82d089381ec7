package durable

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// peer is a sender's partition or an imported stream, as far as a [pacer] knows it.
type peer struct {
	plan.TimeSource
	watermark ring.Time    // from its last commit, which unlike its last watermark is never trimmed
	progress  atomic.Int64 // of a stream that was silent then: the log has all that it stored before, and says so to the stages that read it
}

// peersOf returns the other time sources of the stages that hold a writer's records. The first partition
// of such a stage stands for its event_time inputs that have no stream, since its watermark is no higher than theirs.
//
// An importer also keeps pace with the streams that it meets in later stages. Otherwise it would fill the log, and leave those no room.
func peersOf(self plan.TimeSource, holders []*plan.Stage) (peers []*peer) {
	add := func(st *plan.Stage, senders bool) {
		sources := st.Timing.Sources
		if st.Timing.PacesWriters() {
			sources = append(slices.Clip(sources), plan.TimeSource{Sender: st})
		}
		for _, source := range sources {
			name := source.String()
			if (source.Streamed() || senders && source.Sender != nil) && name != self.String() && !slices.ContainsFunc(peers, func(p *peer) bool { return p.String() == name }) {
				peers = append(peers, &peer{TimeSource: source})
			}
		}
	}
	for _, st := range holders {
		if add(st, true); self.Streamed() {
			for _, met := range metStages(st) {
				add(met, false)
			}
		}
	}
	return peers
}

func latenessOf(in *plan.Input) ring.Time {
	if in.EventTime == nil {
		return 0
	}
	return ring.Time(in.EventTime.Lateness)
}

func (p *peer) hasPassed(s span) bool {
	return s.Time <= p.watermark || p.Streamed() && s.Arrival <= ring.Time(p.progress.Load())-latenessOf(p.Input)
}

func (p *peer) lookUp(ctx context.Context, r *logReader) error {
	if p.Streamed() {
		c, err := r.importCommit(ctx, p.Input.Topic, false)
		p.watermark = max(p.watermark, c.Watermark)
		return err
	}
	c, err := r.commit(ctx, Partition{p.Sender.Name, p.Partition}, false)
	p.watermark = max(p.watermark, c.Watermark)
	return err
}

// watch sees to it that a peer which has nothing to read does not hold a writer back, until ctx ends.
func (p *peer) watch(ctx context.Context, s *Store, needed ring.Time) {
	if p.Streamed() {
		for p.storeProgress(ctx, s); jsapi.Sleep(ctx, maxPoll) == nil; {
			p.storeProgress(ctx, s)
		}
		return
	}
	// Its receivers ask too, and sooner, unless they hold nothing.
	for wait := pacerCheckPeriod; jsapi.Sleep(ctx, wait) == nil; wait = watermarkRetry {
		requestWatermarks(ctx, s.opts.Bus, s.opts.Plan.Name, append(earlierStages(p.Sender), p.Sender), needed)
	}
}

// storeProgress learns a stream's progress, and tells its readers before the writer goes on.
// If they asked for themselves, the answer would lie behind all that it has written by then.
func (p *peer) storeProgress(ctx context.Context, s *Store) {
	at, err := s.progress.await(ctx, p.Input)
	if err != nil {
		return
	}
	for _, st := range stagesThatSort(s.opts.Plan, p.Input.Topic) {
		for index := range st.Partitions {
			storeTick(ctx, s.opts.Bus, names.Tick(s.opts.Plan.Name, st.Name, index), tick{Topic: p.Input.Topic, Progress: at})
		}
	}
	// A stream that is being filled has nothing unread either, but holds records back by its watermark.
	if c, err := s.reader.importCommit(ctx, p.Input.Topic, false); err == nil && c.RaisedAt <= at-latenessOf(p.Input) {
		p.progress.Store(int64(at))
	}
}

// needsRoom reports that a peer may be waiting for the log to be trimmed, which a writer's own backlog may prevent.
func (p *peer) needsRoom(ctx context.Context, s *Store) (bool, error) {
	info, err := s.reader.describe(ctx)
	if err != nil || len(s.progress.byTopic) == 0 || s.writer.capacity().hasRoom(info) || !hasExpired(info, s.opts.Plan.Storage.MaxAge) {
		return false, err
	}
	if p.Streamed() {
		return true, nil
	}
	// A sender that has entries left is absent or busy.
	c, err := s.reader.commit(ctx, Partition{p.Sender.Name, p.Partition}, false)
	if err != nil {
		return false, err
	}
	read, err := s.reader.noMatchUntil(ctx, s.routing.filters(p.Sender, p.Partition), c.Position.Seq, info.State.LastSeq)
	return read >= info.State.LastSeq, err
}
