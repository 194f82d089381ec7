// Package egress takes the kernels' results, encodes them, and gives them to a partition's sink.
//
// It goes through the origins in order and does all of the partition's publishing, so outputs, replies and dead
// letters leave in one order. An [Egress] serves one executor, on one goroutine. Once the sink has failed it
// sends nothing more, and the origins that it has not finished stay in the in-flight table.
package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/partition/inflight"
	"github.com/ringbus/ringbus/internal/partition/kernellog"
	"github.com/ringbus/ringbus/internal/partition/stats"
	"github.com/ringbus/ringbus/internal/partition/tap"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/text/nocopy"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/causal"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Options is what an egress needs.
type Options struct {
	Plan        *plan.Plan
	Stage       *plan.Stage
	Index       int // which of the stage's partitions this is
	Sink        transport.Sink
	Clock       *hlc.Clock // stamps the outputs
	Outlet      *executor.Outlet
	Table       *inflight.Table
	Stats       *stats.Live
	Log         *slog.Logger
	Parallelism inflight.Parallelism

	ShowPayloads bool // Log and Stats get dead letters in full
}

// Egress publishes the results of one executor.
type Egress struct {
	Options

	routes  [][]route      // by ring
	links   [][]*plan.Link // by ring; each takes the ring's records to another stage
	sender  *sender
	baggage baggageCodec // for the trace context and kept fields that go with a record to another stage
	ahead   aheadEncoder
	tap     *tap.Reader           // nil while no topic of this partition is tapped
	logs    *kernellog.Printer    // nil unless a kernel calls c.Log
	cutFunc func(context.Context) // cut, bound once so that a step does not allocate

	warnings       jsapi.Throttle            // of dead letters
	dropWarnings   jsapi.Throttle            // of results that an answer leaves out
	letterEncoders map[uint16]*codec.Encoder // by link, for the dead letters of records from other stages

	wait      waitState
	next      uint32 // the first origin that is not finished
	batches   batches
	requests  requests
	overflow  overflow
	oldest    ring.Time // the arrival of the first result in hand; zero if there is none
	out, sent uint64    // records published, and forwarded to stages, and not yet added to stats
	dropped   uint64    // records that the failed sink did not take, and that are not in the table

	// These are reused, so that a record causes no allocation.
	subject, encoded, prefixed []byte
	forwarded                  causal.Record
}

// route takes one ring's records to an output.
type route struct {
	*plan.Output
	number  int // among its ring's routes
	codec   *codec.Output
	encoder *codec.Encoder

	replyOnly bool // nothing but an answer carries the ring's records
}

// New returns an egress that does nothing until Run.
func New(opts Options) *Egress {
	stage := opts.Stage
	e := &Egress{
		Options: opts, next: opts.Table.Flushed.Load(), routes: make([][]route, len(stage.Routes)), links: make([][]*plan.Link, len(stage.Routes)),
		sender: newSender(opts.Sink, opts.Clock), baggage: newBaggageCodec(opts.Plan, stage),
		warnings: jsapi.Throttle{Log: opts.Log}, dropWarnings: jsapi.Throttle{Log: opts.Log}, letterEncoders: map[uint16]*codec.Encoder{},
	}
	for _, link := range stage.LinksOut {
		e.links[link.FromRing] = append(e.links[link.FromRing], link)
	}
	for i, routes := range stage.Routes {
		for n, r := range routes {
			to := route{Output: &stage.Outputs[r.Output], number: n, codec: r.Codec, encoder: r.Codec.NewEncoder()}
			to.replyOnly = to.Reply && to.Subject == nil && e.readers(i) == 1
			e.routes[i] = append(e.routes[i], to)
		}
	}
	e.ahead, e.cutFunc = newAheadEncoder(opts, e.routes), e.cut
	return e
}

// ExecutorError is the end of an executor, which another could take over from.
type ExecutorError struct{ Cause error }

func (e ExecutorError) Error() string { return e.Cause.Error() }
func (e ExecutorError) Unwrap() error { return e.Cause }

// Run returns nil once the inlet has ended, every origin is finished, and other stages have what was sent to them.
func (e *Egress) Run(ctx context.Context) error {
	if calls := e.Outlet.LogCalls(); calls != nil {
		e.logs = kernellog.Start(e.Log, calls)
		defer e.logs.Close()
	}
	for ctx.Err() == nil {
		from, to, err := e.take()
		switch {
		case errors.Is(err, io.EOF):
			return e.await(ctx, transport.Sink.AwaitDelivery)
		case errors.Is(err, errDetached):
			return err
		case err != nil:
			return ExecutorError{err}
		}
		if err := e.publish(ctx, from, to); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// await waits for the sink, and makes dead letters of the frames that it gives back.
func (e *Egress) await(ctx context.Context, wait func(transport.Sink, context.Context) ([]causal.Frame, error)) error {
	for e.sender.err == nil {
		var undeliverable []causal.Frame
		if undeliverable, e.sender.err = wait(e.Sink, ctx); len(undeliverable) == 0 {
			break
		}
		e.abandon(ctx, inflight.OriginsOf(undeliverable...), undelivered())
	}
	return e.sender.err
}

// publish sends the results of some origins, and releases them. No batch is left waiting for later ones.
func (e *Egress) publish(ctx context.Context, from, to uint32) error {
	if err := e.await(ctx, transport.Sink.AwaitRoom); err != nil {
		return err
	}
	if e.ahead.begin(e.Outlet, from, to); e.tap != nil {
		e.tap.Begin()
	}
	for e.sender.err == nil && e.next != to {
		if e.publishOrigin(ctx, e.Table.At(e.next)); e.logs != nil {
			e.printLogs()
		}
		if e.sender.err == nil {
			if e.tap != nil {
				e.tapOrigin()
			}
			e.next++
		}
	}
	e.ahead.end()
	if watermark := e.Table.TakeWatermark(from, e.next); watermark > 0 && e.sender.err == nil {
		e.Sink.Advance(watermark)
	}
	e.cut(ctx)
	if e.oldest != 0 && e.out+e.sent > 0 {
		e.Stats.NoteLatency(time.Duration(e.sender.clock.Physical()-int64(e.oldest)), e.out+e.sent)
	}
	e.oldest = 0
	stats.Move(&e.Stats.Out, &e.out)
	stats.Move(&e.Stats.Sent, &e.sent)
	if e.sender.err != nil {
		return e.sender.err
	}
	if e.tap != nil && !e.tap.End() {
		e.tap = nil
	}
	e.Table.Free(from, to)
	e.Outlet.Release()
	return nil
}

// publishOrigin sends all of one origin's results. If the origin can be replayed, the sink is told before each, so that it can
// end a commit there. In a replay an origin that is partly stored repeats them all, since its dead letter depends on each.
func (e *Egress) publishOrigin(ctx context.Context, o *inflight.Origin) {
	id := e.Table.ID(e.next)
	replayable := id.Seq != 0
	stored := replayable && !e.Sink.Begin(*id)
	if e.beginOrigin(o); stored && e.requests.spansEntries() { // its answer may not be stored yet, and the sink discards what is
		stored, replayable = false, false
	}
	if stored || o.IsMarker() {
		for e.nextResult() != nil {
			continue
		}
		return
	}
	for r := e.nextResult(); r != nil; r = e.nextResult() {
		if replayable {
			e.Sink.Step(ctx, e.batches.open, len(r.Record), e.cutFunc)
		}
		e.route(ctx, o, r)
	}
	if replayable {
		e.Sink.Step(ctx, e.batches.open, 0, e.cutFunc)
	}
	if o.Failure != nil || o.Last || e.requests.inHand != nil {
		e.finishOrigin(ctx, o)
	}
}

// cut sends the batches that are open, and tells the sink that it may now send or store all that it was given.
func (e *Egress) cut(ctx context.Context) {
	if e.sendBatches(ctx); e.Sink.Replaying() {
		e.out, e.sent = 0, 0
	}
	if e.sender.err == nil {
		e.sender.err = e.Sink.Cut(ctx)
	}
}

// route sends one result to each output and each other stage that reads its ring.
func (e *Egress) route(ctx context.Context, o *inflight.Origin, r *executor.Result) {
	if e.oldest == 0 {
		e.oldest = e.Table.ReachedAt(e.next, r.Now)
	}
	if r.Fault != nil {
		e.fail(ctx, o, r.Key, kernelFailure(r.Fault))
		return
	}
	for i := range e.routes[r.Ring] {
		to := &e.routes[r.Ring][i]
		if f := e.emit(ctx, o, r, to); f != nil {
			e.fail(ctx, o, r.Key, f.At(to.Topic))
		}
	}
	for _, link := range e.links[r.Ring] {
		if f := e.forwardInOrder(ctx, o, r, link); f != nil {
			e.fail(ctx, o, r.Key, f.At(link.Topic))
		}
	}
}

// emit sends one record to one output.
func (e *Egress) emit(ctx context.Context, o *inflight.Origin, r *executor.Result, to *route) *deadletter.Failure {
	request := e.requests.inHand
	answers := to.Reply && request != nil
	if answers && request.to != nil && !request.isBatch {
		if answers = false; to.replyOnly {
			e.dropResults(1, to, "a request of one record is answered with its first result only; send the record in an array, or give the topic batch or a subject")
		}
	}
	if to.Subject == nil && !answers {
		return nil
	}
	if refused := e.encode(o, r, to); refused != nil {
		return deadletter.Internal(string(refused.Code), refused.Cause()).InField(refused.Field)
	}
	e.ahead.encodedBytes += len(e.encoded)
	if to.MaxBytes > 0 && len(e.encoded) > to.MaxBytes {
		return aboveLimit(len(e.encoded), to.Output)
	}
	if answers {
		e.addToAnswer(request, to, r.Stamp)
	}
	env := envelope{stamped: to.Stamp, cause: r.Stamp, trace: e.baggage.traceOf(o)}
	switch {
	case to.Subject == nil:
		return nil
	case to.Batch > 0:
		return e.addToBatch(ctx, to.Output, r, env.trace)
	case to.MaxHops > 0:
		if int(o.Hops) >= to.MaxHops {
			return deadletter.Internal(deadletter.HopLimit, fmt.Sprintf("%v, which is %d", causal.ErrHopLimit, to.MaxHops))
		}
		env.hops = o.Hops + 1
	}
	if f := e.makeSubject(to.Output, r.Key); f != nil {
		return f
	}
	f := e.sender.send(ctx, nocopy.String(e.subject), e.encoded, &env)
	if f == nil && e.sender.err == nil {
		e.out++
	}
	return f
}

// encode leaves a record's payload in e.encoded.
func (e *Egress) encode(o *inflight.Origin, r *executor.Result, to *route) (refused *codec.Error) {
	if ready := e.ahead.encodedFor(to.number); len(ready) > 0 {
		e.encoded = append(e.encoded[:0], ready...)
		return nil
	}
	var kept *codec.Kept
	if to.Keeps && o.Linked != nil {
		kept = e.baggage.unpack(o.Linked)
	} else if to.Keeps {
		kept = e.Table.Kept(e.next)
	}
	e.encoded, refused = to.encoder.Append(e.encoded[:0], r.Record, kept)
	return refused
}

func aboveLimit(bytes int, to *plan.Output) *deadletter.Failure {
	return deadletter.Internal(deadletter.TooLarge, fmt.Sprintf("an output of %d bytes is above the max_output_bytes of %d", bytes, to.MaxBytes))
}

// makeSubject leaves a record's subject in e.subject.
func (e *Egress) makeSubject(to *plan.Output, key []byte) *deadletter.Failure {
	var err error
	if e.subject, err = to.Subject.AppendSubject(e.subject[:0], key); err != nil {
		return deadletter.BadInput(deadletter.BadKey, err.Error())
	}
	if err := e.Sink.CheckSubject(e.subject); err != nil {
		return deadletter.Internal(deadletter.BadSubject, err.Error())
	}
	return nil
}

// forward sends one record to another stage, with a tag if it takes a request there.
func (e *Egress) forward(ctx context.Context, o *inflight.Origin, r *executor.Result, link *plan.Link, tag *inflight.RequestTag) *deadletter.Failure {
	baggage, refused := e.baggage.pack(o, e.Table.Kept(e.next), link.Keeps && (tag == nil || !tag.Blank))
	if refused != nil {
		return deadletter.Internal(string(refused.Code), refused.Cause()).InField(refused.Field)
	}
	if e.prefixed = e.prefixed[:0]; link.HasEventTime() {
		e.prefixed = e.Table.TimingOf(e.next).Append(e.prefixed)
	}
	if tag != nil {
		e.prefixed = tag.Append(e.prefixed)
	}
	if len(e.prefixed) > 0 {
		e.prefixed = append(e.prefixed, baggage...)
		baggage = e.prefixed
	}
	e.forwarded = causal.Record{Link: uint16(link.Number), Hops: o.Hops, Now: r.Now, Key: r.Key, Data: r.Record, Baggage: baggage}
	switch err := e.Sink.Forward(ctx, link, hlc.Stamp(r.Stamp), &e.forwarded); {
	case err == nil:
		e.sent++
	case errors.Is(err, causal.ErrHopLimit):
		return deadletter.Internal(deadletter.HopLimit, err.Error())
	case errors.Is(err, causal.ErrFeedbackFull):
		return deadletter.Internal(deadletter.FeedbackFull, err.Error())
	case errors.Is(err, causal.ErrTooLarge):
		return deadletter.Internal(deadletter.TooLarge, err.Error())
	case e.sender.err == nil:
		e.sender.err = err
	}
	return nil
}

// finishOrigin sends the dead letter and the reply that are owed once all of an origin's results are known.
func (e *Egress) finishOrigin(ctx context.Context, o *inflight.Origin) {
	request := e.requests.inHand
	if request != nil {
		e.passOn(ctx, o)
	}
	switch {
	case o.Failure == nil || o.Blank:
	case o.Msg == nil || o.Sorted:
		e.deadLetter(ctx, o, o.Failure)
	default:
		e.deadLetterBounded(ctx, o)
	}
	if o.Last && e.overflow.letters > 0 && e.sender.err == nil {
		e.endOverflow(ctx, o)
	}
	if request != nil && request.Last {
		e.endRequest(ctx, o)
	}
}
