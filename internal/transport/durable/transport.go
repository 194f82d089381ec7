package durable

import (
	"context"
	"log/slog"
	"time"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/internal/transport"
)

// Transport returns the journal as the source, the sink and the recovery of the partition that was claimed.
//
// With it, the origins of each entry, their stamps and times, and the order of their results depend
// on nothing but the log. That is what lets a replay find where an earlier run had got to.
func (j *Journal) Transport() transport.Transport {
	p := j.store.opts.Plan
	source, sink := newLogSource(j, j.store.opts.Bus, p, j.claim.Stage, j.claim.Index), newCommitTracker(j, p, j.claim.Stage)
	return transport.Transport{Source: source, Sink: sink, Recovery: &logRecovery{journal: j, source: source, sink: sink, maxDrift: p.MaxDrift, log: j.claim.Log}}
}

// logRecovery starts each executor from the latest snapshot and replays the log from there, so nothing is lost.
type logRecovery struct {
	journal  *Journal
	source   *logSource
	sink     *commitTracker
	maxDrift time.Duration
	log      *slog.Logger
}

func (r *logRecovery) Resume(ctx context.Context) (transport.Start, error) {
	at, err := r.journal.Resume(ctx)
	if err != nil {
		return transport.Start{}, err
	}
	// Outputs are stamped as timing has it, so their clock must not reach the inputs.
	start := transport.Start{Resumption: at, TicksFrom: at.Now, Inputs: r.clockAt(at.Clock), Outputs: r.clockAt(at.Stamp)}
	r.source.resume(&start)
	r.sink.resume(&start)
	return start, nil
}

// clockAt returns a clock whose last stamp is the one given.
func (r *logRecovery) clockAt(last uint64) *hlc.Clock {
	clock := hlc.New(nil, r.maxDrift)
	if last > 0 {
		clock.FollowAt(0, hlc.Stamp(last-1))
	}
	return clock
}

func (*logRecovery) Preserve(context.Context, func(context.Context) error) error { return nil }

func (r *logRecovery) Recover(ctx context.Context, stopped transport.Interruption) (transport.Loss, error) {
	if stopped.Planned {
		r.log.Info("replacing the executor; its state is kept")
		return transport.Loss{}, nil
	}
	r.log.Error("replacing the executor; its state is recovered from the log", "cause", stopped.Cause)
	held := stopped.IDs()
	return transport.Loss{}, r.journal.RecordCrash(ctx, held, len(held) > 0 && r.sink.hasStored(held[0]), stopped.Cause)
}

func (*logRecovery) Close(_ context.Context, _ transport.Unfinished, cause error) error { return cause }
