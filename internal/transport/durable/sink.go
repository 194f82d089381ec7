package durable

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/internal/natsx/header"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/text/nocopy"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/causal"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// storedFrameBytes is the size at which a frame is cut, unless one record is larger.
const storedFrameBytes = 128 << 10

// commitTracker is a journal's sink. It counts the steps of the egress, discards what the steps that
// are stored already give again, and cuts the rest into pieces that each fit one commit.
// A piece ends only between two steps, so all copies of a result are stored together.
type commitTracker struct {
	writer      *batchWriter
	commits     *committer
	pacer       *senderPacer // nil if the partition has no peers
	results     []string     // the filters of all that the stream stores for outputs
	maxMessages int          // that one step can add

	piece      results // the open piece
	at, stored transport.Position
	replaying  bool       // the open piece lies before stored
	openBytes  int        // about those that wait in the egress's batches and in frames
	clock      *hlc.Clock // the one that stamps outputs
	watermark  ring.Time  // as of the next cut

	frames [][]pendingFrame // by stage and partition; nil where no link leads
	open   []*pendingFrame
	cause  hlc.Stamp // ≥ the stamp of every record in a frame
}

// pendingFrame gathers the records for one partition.
type pendingFrame struct {
	causal.StoredWriter
	subject, wiring string
}

// maxStepMessages returns the most messages that one step adds to a batch.
// A route can close a batch twice and open one, or a link a frame once, and either can add a dead letter of a tick.
// The end of an origin adds its dead letter and those of its message's overflow, and for a request its answer, a dead letter of that, and a frame.
func maxStepMessages(stage *plan.Stage, commits *committer) (n int) {
	for _, routes := range stage.Routes {
		n = max(n, 4*len(routes))
	}
	for _, link := range stage.LinksOut {
		if link.Broadcast {
			n += link.To.Partitions
		}
	}
	return n + 6 + 3*len(stage.LinksOut) + commits.ownMessages()
}

func newCommitTracker(commits *committer, pacer *senderPacer, p *plan.Plan, stage *plan.Stage) *commitTracker {
	t := &commitTracker{writer: commits.writer, commits: commits, pacer: pacer, results: p.Storage.Results, frames: make([][]pendingFrame, len(p.Stages))}
	t.maxMessages = maxStepMessages(stage, commits)
	for _, link := range stage.LinksOut {
		to := link.To
		t.frames[to.Number] = make([]pendingFrame, to.Partitions)
		for i := range to.Partitions {
			t.frames[to.Number][i] = pendingFrame{subject: names.Frame(p.Name, to.Name, i), wiring: to.Wiring}
		}
	}
	return t
}

// resume finds no frame open: an executor stops between two cuts only while the egress waits for it.
func (t *commitTracker) resume(start *transport.Start) {
	t.at, t.stored, t.clock, t.cause = transport.Position{Seq: start.Seq}, start.Stored, start.Outputs, 0
	t.replaying, t.watermark = t.at.Before(t.stored), 0
	t.piece.reset()
}

// positionOf returns where the origin that comes next begins, given its ID.
func (t *commitTracker) positionOf(next transport.RecordID) transport.Position {
	if t.at.Seq != next.Seq-1 {
		return transport.Position{Seq: next.Seq - 1}
	}
	return t.at
}

// hasStored reports whether some step of the origin that comes next is stored already.
func (t *commitTracker) hasStored(next transport.RecordID) bool {
	return t.positionOf(next).Before(t.stored)
}

func (t *commitTracker) Begin(id transport.RecordID) bool {
	t.at = t.positionOf(id)
	return t.at.Seq >= t.stored.Seq
}

func (t *commitTracker) Step(ctx context.Context, openBatches, bytes int, cut func(context.Context)) {
	if t.replaying && !t.at.Before(t.stored) || !t.writer.fits(t.piece.len()+openBatches+len(t.open)+t.maxMessages, t.piece.bytes()+t.openBytes) {
		cut(ctx)
	}
	t.at.Steps++
	t.openBytes += bytes
}

func (t *commitTracker) Cut(ctx context.Context) error {
	for _, f := range t.open {
		if err := t.publishFrame(ctx, f); err != nil {
			return err
		}
	}
	var ahead span
	if t.pacer != nil {
		ahead = t.pacer.cut(t.at.Seq, len(t.open), t.watermark)
	}
	if t.open, t.openBytes = t.open[:0], 0; t.replaying {
		if t.replaying = t.at.Before(t.stored); !t.replaying { // the watermarks on the way here are stored already
			return t.commits.add(ctx, &t.piece, t.stored, 0, t.watermark, ahead)
		}
		return nil
	}
	return t.commits.add(ctx, &t.piece, t.at, uint64(t.clock.Last()), t.watermark, ahead)
}

func (t *commitTracker) Advance(watermark ring.Time) { t.watermark = watermark }

func (t *commitTracker) Replaying() bool { return t.replaying }

// Publish refuses in a replay what it refused before, since that made a dead letter which may not be stored yet.
func (t *commitTracker) Publish(_ context.Context, m *nats.Msg) error {
	if header.MessageBytes(m) > t.MaxPayload() {
		return nats.ErrMaxPayload
	}
	if !t.replaying {
		t.piece.add(m)
	}
	return nil
}

func (t *commitTracker) Forward(ctx context.Context, link *plan.Link, cause hlc.Stamp, r *causal.Record) error {
	limit := t.MaxPayload()
	if size := new(causal.StoredWriter).SizeWith(r); size > limit {
		return fmt.Errorf("%w: it needs %d bytes, of %d", causal.ErrTooLarge, size, limit)
	}
	if link.Feedback {
		if int(r.Hops) >= link.MaxHops {
			return fmt.Errorf("%w, which is %d", causal.ErrHopLimit, link.MaxHops)
		}
		r.Hops++
	}
	for to, end := link.Receivers(r.Key); to < end; to++ {
		f := &t.frames[link.To.Number][to]
		if f.Empty() {
			t.open = append(t.open, f)
		} else if f.SizeWith(r) > min(limit, storedFrameBytes) {
			if err := t.publishFrame(ctx, f); err != nil {
				return err
			}
		}
		f.Add(r)
	}
	if t.pacer != nil && link.Sorted && !t.replaying {
		t.pacer.noteRecord(r)
	}
	t.cause = max(t.cause, cause)
	return nil
}

func (t *commitTracker) publishFrame(ctx context.Context, f *pendingFrame) error {
	m := nats.Msg{Subject: f.subject, Data: f.Seal(f.wiring, t.clock.FollowAt(0, t.cause))}
	err := t.Publish(ctx, &m)
	if errors.Is(err, nats.ErrMaxPayload) { // a server with a lower one has taken over
		return fmt.Errorf("cannot store a frame: its %d bytes do not fit the server's max_payload of %d; start the worker again", len(m.Data), t.MaxPayload())
	}
	return err
}

// CheckSubject refuses a subject that the stream would not take. Only a key from an earlier version of the pipeline can make one.
func (t *commitTracker) CheckSubject(subject []byte) error {
	if plan.MatchesAny(t.results, nocopy.String(subject)) {
		return nil
	}
	return fmt.Errorf("the pipeline's stream does not store the subject %.80q", subject)
}

func (t *commitTracker) MaxPayload() int                 { return t.writer.maxPayload() }
func (t *commitTracker) Flush(ctx context.Context) error { return t.writer.conn.Flush(ctx) }

// AwaitRoom waits for other senders, and never for a receiver: the log takes frames whether or not that runs.
func (t *commitTracker) AwaitRoom(ctx context.Context) ([]causal.Frame, error) {
	if t.pacer == nil || t.replaying {
		return nil, nil
	}
	return nil, t.pacer.await(ctx)
}

func (t *commitTracker) BeginDrain(context.Context) {
	if t.pacer != nil {
		t.pacer.draining.Store(true)
	}
}

func (*commitTracker) AwaitDelivery(context.Context) ([]causal.Frame, error) { return nil, nil }
func (*commitTracker) FlushFrames(context.Context) error                     { return nil }
