package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/transport/causal"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// egress publishes what a partition's outlet gives, on subjects and over links.
type egress struct {
	plan      *plan.Plan
	stage     *plan.Stage
	outlet    *executor.Outlet
	origins   *origins
	sender    *sender
	counters  *counters
	warning   throttle
	routes    [][]route    // by ring
	links     *links       // nil if none starts here
	ledger    *ledger      // nil without a journal
	crossings [][]crossing // by ring
	porter    porter
	letters   letters
	helpers   encodeHelpers

	where     whereabouts
	next      uint32 // the first origin that is not settled
	batches   batches
	request   request
	fold      fold
	oldest    ring.Time // the arrival of the first result in hand; zero if there is none
	out, sent uint64    // records published, and given to links, and not yet counted
	stranded  uint64    // records that were taken back from links, and could not become dead letters

	subject, encoded []byte
}

type route struct {
	*plan.Output
	number  int // among its ring's routes
	codec   *codec.Output
	encoder *codec.Encoder
}

// crossing takes one ring's records to a stage.
type crossing struct {
	*plan.Link
	edge int
}

func newEgress(opts Options, to sink, l *links, table *origins, c *counters) *egress {
	e := &egress{
		plan: opts.Plan, stage: opts.Stage, outlet: opts.Executor.Outlet, origins: table, sender: newSender(to, opts), counters: c,
		warning: throttle{log: opts.Log}, next: opts.Executor.Inlet.Origin(), porter: newPorter(opts), letters: newLetters(opts),
		routes: make([][]route, len(opts.Stage.Routes)), crossings: make([][]crossing, len(opts.Stage.Routes)),
	}
	if opts.Journal != nil {
		e.ledger = newLedger(opts)
		e.sender.muted = e.ledger.at.Before(e.ledger.stored)
	}
	for _, link := range opts.Stage.LinksOut {
		over := crossing{Link: link}
		if l != nil {
			e.links, over.edge = l, edgeOf(l.out, link, link.To)
		}
		e.crossings[link.FromRing] = append(e.crossings[link.FromRing], over)
	}
	for i, routes := range opts.Stage.Routes {
		for n, r := range routes {
			e.routes[i] = append(e.routes[i], route{Output: &opts.Stage.Outputs[r.Output], number: n, codec: r.Codec, encoder: r.Codec.NewEncoder()})
		}
	}
	e.helpers = newEncodeHelpers(opts.spread, table, e.routes)
	return e
}

// run returns nil once the inlet has ended, every origin is settled, and later stages have what was sent to them.
func (e *egress) run(ctx context.Context) error {
	for ctx.Err() == nil {
		from, to, err := e.take()
		switch ended := errors.Is(err, io.EOF); {
		case ended && e.links != nil:
			return e.await(ctx, (*causal.Endpoint).Delivered)
		case ended:
			return nil
		case errors.Is(err, errHung):
			return err
		case err != nil:
			return executorError{err}
		}
		if err := e.publish(ctx, from, to); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// await returns once the endpoint's Room or Delivered is true.
// In a drain, it makes dead letters of the records whose receiver stays away.
func (e *egress) await(ctx context.Context, holds func(*causal.Endpoint) bool) error {
	for e.sender.err == nil && !holds(e.links.Endpoint) {
		if patience := time.Duration(e.links.patience.Load()); patience > 0 {
			if unsent := e.links.Reclaim(patience); len(unsent) > 0 {
				e.sender.fence(ctx)
				e.stranded += e.abandon(ctx, originsOf(unsent), undelivered())
				continue
			}
		}
		select {
		case <-e.links.Writable():
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return e.sender.err
}

// publish sends the results of the origins taken, and releases them. No batch is left waiting for later ones.
func (e *egress) publish(ctx context.Context, from, to uint32) error {
	if e.links != nil {
		if err := e.await(ctx, (*causal.Endpoint).Room); err != nil {
			return err
		}
	}
	e.sender.fence(ctx)
	e.helpers.begin(e.outlet, from, to)
	for e.sender.err == nil && e.next != to {
		if o := e.origins.at(e.next); e.ledger != nil {
			e.account(ctx, o)
		} else {
			for r := e.result(); r != nil; r = e.result() {
				e.handle(ctx, o, r)
			}
			e.settle(ctx, o)
		}
		if e.sender.err == nil {
			e.next++
		}
	}
	e.helpers.end()
	e.finish(ctx)
	if e.oldest != 0 && e.out+e.sent > 0 {
		e.counters.noteLatency(time.Duration(e.sender.clock.Physical()-int64(e.oldest)), e.out+e.sent)
	}
	e.oldest = 0
	moveTo(&e.counters.out, &e.out)
	moveTo(&e.counters.sent, &e.sent)
	if e.sender.err != nil {
		return e.sender.err
	}
	e.origins.free(from, to)
	e.outlet.Release()
	return nil
}

// finish sends what waits in batches and frames.
func (e *egress) finish(ctx context.Context) {
	if e.ledger != nil {
		e.cut(ctx)
		return
	}
	if e.sendBatches(ctx); e.links != nil {
		e.links.Flush()
	}
}

func (e *egress) handle(ctx context.Context, o *origin, r *executor.Result) {
	e.oldest = cmp.Or(e.oldest, r.Now)
	if r.Fault != nil {
		e.fail(ctx, o, r.Key, kernelFailure(r.Fault))
		return
	}
	for i := range e.routes[r.Ring] {
		to := &e.routes[r.Ring][i]
		if f := e.emit(ctx, o, r, to); f != nil {
			e.fail(ctx, o, r.Key, f.at(to.Topic))
		}
	}
	for _, over := range e.crossings[r.Ring] {
		if f := e.forward(ctx, o, r, over); f != nil {
			e.fail(ctx, o, r.Key, f.at(over.Topic))
		}
	}
}

// forward adds one record to the frame for the partition that owns its key.
func (e *egress) forward(ctx context.Context, o *origin, r *executor.Result, over crossing) *failure {
	baggage, refused := e.porter.pack(o, e.origins.keptAt(e.next), over.Keeps)
	if refused != nil {
		return fault(string(refused.Code), refused.Cause())
	}
	record := causal.Record{Link: uint16(over.Number), Hops: o.hops, Now: r.Now, Key: bytesOf(r.Key), Data: r.Record, Baggage: baggage}
	var err error
	if e.ledger != nil {
		err = e.pack(ctx, over.Link, hlc.Stamp(r.Stamp), &record)
	} else {
		err = e.links.Add(over.edge, over.To.PartitionOf(record.Key), hlc.Stamp(r.Stamp), &record)
	}
	if err != nil {
		return linkFailure(err)
	}
	e.sent++
	return nil
}

// emit sends one record to one output.
func (e *egress) emit(ctx context.Context, o *origin, r *executor.Result, to *route) *failure {
	answers := to.Reply && o.answers && e.request.to == nil
	if to.Subject == nil && !answers {
		return nil
	}
	if refused := e.encode(o, r, to); refused != nil {
		return fault(string(refused.Code), refused.Cause())
	}
	e.helpers.encodedBytes += len(e.encoded)
	if to.MaxBytes > 0 && len(e.encoded) > to.MaxBytes {
		return aboveLimit(len(e.encoded), to.Output)
	}
	if answers {
		e.request.to, e.request.cause = to.Output, r.Stamp
		e.request.payload = append(e.request.payload[:0], e.encoded...)
	}
	env := envelope{stamped: to.Stamp, cause: r.Stamp, trace: e.porter.traceOf(o)}
	switch {
	case to.Subject == nil:
		return nil
	case to.Batch > 0:
		return e.addToBatch(ctx, to.Output, r, env.trace)
	case to.MaxHops > 0:
		if int(o.hops) >= to.MaxHops {
			return linkFailure(fmt.Errorf("%w, which is %d", causal.ErrHopLimit, to.MaxHops))
		}
		env.hops = o.hops + 1
	}
	if f := e.makeSubject(to.Output, r.Key); f != nil {
		return f
	}
	f := e.sender.send(ctx, borrow(e.subject), e.encoded, &env)
	if f == nil && e.sender.err == nil {
		e.out++
	}
	return f
}

// encode leaves a record's payload in e.encoded.
func (e *egress) encode(o *origin, r *executor.Result, to *route) (refused *codec.Error) {
	if ready := e.helpers.encodedFor(to.number); len(ready) > 0 {
		e.encoded = append(e.encoded[:0], ready...)
		return nil
	}
	var kept *codec.Kept
	if to.Keeps && o.linked != nil {
		kept = e.porter.unpack(o.linked.Baggage)
	} else if to.Keeps {
		kept = e.origins.keptAt(e.next)
	}
	e.encoded, refused = to.encoder.Append(e.encoded[:0], r.Record, kept)
	return refused
}

func aboveLimit(bytes int, to *plan.Output) *failure {
	return fault(codeTooLarge, fmt.Sprintf("an output of %d bytes is above the max_output_bytes of %d", bytes, to.MaxBytes))
}

func (e *egress) makeSubject(to *plan.Output, key *ring.Text) *failure {
	var err error
	if e.subject, err = to.Subject.AppendSubject(e.subject[:0], bytesOf(key)); err != nil {
		return refusal(codeBadKey, err.Error())
	}
	if e.ledger != nil {
		return e.ledger.checkStored(e.subject)
	}
	return nil
}

// fail notes a failure. A record is one dead letter however often it fails, so that
// sending dead letters in again repeats no record. A tick is one for each failure.
func (e *egress) fail(ctx context.Context, o *origin, key *ring.Text, f *failure) {
	switch {
	case o.isTick():
		f.cause = fmt.Sprintf("%s, in a tick, for key %q", f.cause, bytesOf(key))
		e.bury(ctx, o, f)
	case o.failure == nil:
		o.failure = f
	default:
		o.failure.others++
	}
}

// settle sends what is owed once all of an origin's results are known.
func (e *egress) settle(ctx context.Context, o *origin) {
	switch {
	case o.failure == nil || o.blank:
	case o.msg == nil:
		e.bury(ctx, o, o.failure)
	default:
		e.buryRecord(ctx, o)
	}
	if o.last && e.fold.letters > 0 && e.sender.err == nil {
		e.endFold(ctx, o)
	}
	if !o.answers {
		return
	}
	if e.request.failure == nil {
		e.request.failure = o.failure
	}
	if o.last {
		e.reply(ctx, o)
	}
}
