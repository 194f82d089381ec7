package core

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport/causal"
)

// inboxSlots exceeds the frames that credit allows. Any that is dropped all the same is counted as a gap.
const inboxSlots = 1 << 17

// links joins a partition's causal endpoint to core NATS. Each partition has one inbox
// subject, for frames, heartbeats and credit alike, and one goroutine that receives from it.
type links struct {
	*causal.Endpoint
	*common
	own      string                    // this partition's inbox subject
	subjects map[causal.Address]string // each peer's
	requests map[string]bool           // the stages that this one passes requests to, or gets them from
	edges    []int                     // by link number, the endpoint's edge for a link that starts here
	events   *eventLog
	frames   atomic.Uint64 // published with records

	inbox     chan *nats.Msg
	barriers  chan chan struct{} // each is closed once the endpoint has all that the inbox held
	receiving context.Context    // ends with the goroutine that receives
	stop      func()             // ends that goroutine

	draining     atomic.Bool
	drainTimeout atomic.Int64 // how long a drain waits for an absent receiver, in nanoseconds; zero before a drain

	// What send needs. The endpoint calls that under its lock.
	run       context.Context
	abort     func(error)
	msg       nats.Msg
	bareBytes int // the size of a message without records, as the first one is
}

// newLinks returns nil for a stage that has none.
func newLinks(c *common) *links {
	s := c.Stage
	if len(s.LinksIn)+len(s.LinksOut) == 0 {
		return nil
	}
	l := &links{
		common: c, own: names.Link(c.Plan.Name, s.Name, c.Index), subjects: map[causal.Address]string{},
		edges: make([]int, len(c.Plan.Links)), requests: map[string]bool{},
		inbox: make(chan *nats.Msg, inboxSlots), barriers: make(chan chan struct{}),
	}
	var in, out []causal.Edge
	for _, link := range s.LinksIn {
		l.requests[link.From.Name] = l.requests[link.From.Name] || link.Requests
		if i := addLink(&in, link, link.From); link.Sorted {
			in[i].Sources, in[i].Retained = sourcesOf(s, link.From), link.From.Timing.Retained
		}
	}
	for _, link := range s.LinksOut {
		l.requests[link.To.Name] = l.requests[link.To.Name] || link.Requests
		l.edges[link.Number] = addLink(&out, link, link.To)
	}
	for _, edge := range slices.Concat(in, out) {
		for i := range edge.Partitions {
			l.subjects[causal.Address{Stage: edge.Stage, Partition: i}] = names.Link(c.Plan.Name, edge.Stage, i)
		}
	}
	l.events = newEventLog(c, l.subjects)
	l.Endpoint = causal.New(causal.Config{
		Self: causal.Address{Stage: s.Name, Partition: c.Index}, Incarnation: c.Incarnation, Fingerprint: Fingerprint(c.Plan), Fingerprints: c.Fingerprints,
		From: in, To: out, Unordered: !s.Causal, MaxWait: s.MaxWait,
		MaxPayload: c.Bus.MaxPayload(), WindowBytes: c.WindowBytes, Clock: c.clock, Send: l.send, Report: l.events.report,
	})
	return l
}

// addLink puts a link in the edge for the stage at its far end, and returns that edge's index.
func addLink(edges *[]causal.Edge, link *plan.Link, far *plan.Stage) int {
	i := slices.IndexFunc(*edges, func(e causal.Edge) bool { return e.Stage == far.Name && e.Feedback == link.Feedback })
	if i < 0 {
		i, *edges = len(*edges), append(*edges, causal.Edge{Stage: far.Name, Partitions: far.Partitions, Feedback: link.Feedback, Links: map[uint16]causal.Link{}})
	}
	if mayPause(link) {
		(*edges)[i].Pausable, (*edges)[i].WindowBytes = true, perSource(link, windowsPerSource)
	}
	(*edges)[i].Links[uint16(link.Number)] = causal.Link{RecordBytes: link.Record.Size, MaxHops: uint16(link.MaxHops)}
	return i
}

// sourcesOf returns the index in a stage's Timing.Sources of each partition of a sender.
func sourcesOf(st, sender *plan.Stage) (sources []int) {
	for partition := range sender.Partitions {
		sources = append(sources, slices.Index(st.Timing.Sources, plan.TimeSource{Sender: sender, Partition: partition}))
	}
	return sources
}

// open subscribes, greets the peers and starts to receive. Call stop once the endpoint is closed.
func (l *links) open(ctx context.Context, abort func(error)) error {
	sub, err := l.Bus.SubscribeAtLeastOnce(ctx, l.own, l.inbox)
	if err != nil {
		return err
	}
	l.run, l.abort = ctx, abort
	stopListening := l.listenLocally()
	l.Open()
	receiving, cancel := context.WithCancel(ctx)
	var receiver sync.WaitGroup
	l.receiving, l.stop = receiving, func() {
		stopListening()
		cancel()
		receiver.Wait()
		_ = sub.Unsubscribe() // fails only if it has ended already
	}
	receiver.Go(l.receive)
	return nil
}

// receive never waits for the ingress or the egress, so a slow partition does not look silent.
func (l *links) receive() {
	ticker := time.NewTicker(l.Period())
	defer ticker.Stop()
	for {
		select {
		case m := <-l.inbox:
			l.Bus.Deliver(m, l.Receive)
			l.receiveWaiting()
		case barrier := <-l.barriers:
			l.receiveWaiting()
			close(barrier)
		case <-ticker.C:
			// Silence in an outage is no peer's fault, but a drain must be able to give up on them.
			connected := l.Bus.Connected()
			if connected || l.draining.Load() {
				l.Tick()
			}
			if !connected {
				l.ResetAbsence()
			}
		case <-l.receiving.Done():
			return
		}
	}
}

func (l *links) receiveWaiting() {
	for range len(l.inbox) {
		l.Bus.Deliver(<-l.inbox, l.Receive)
	}
}

// catchUp returns once the ingress has been given every frame that the inbox holds now, unless its channel
// is paused, and the endpoint has the present watermark of each sender that is there.
func (l *links) catchUp(ctx context.Context) error {
	barrier := make(chan struct{})
	select {
	case l.barriers <- barrier:
		<-barrier
	case <-l.receiving.Done():
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	answered := l.Refresh()
	if err := poll(ctx, func() bool { return answered() || l.receiving.Err() != nil }); err != nil {
		return err
	}
	return poll(ctx, l.Barrier())
}

// send holds records back through an outage. Heartbeats and credit are let go, since the next ones make up for them.
func (l *links) send(to causal.Address, payload []byte) {
	if l.bareBytes == 0 {
		l.bareBytes = len(payload)
	}
	bare := len(payload) == l.bareBytes
	if bare && !l.Bus.Connected() {
		return
	}
	if err := l.AwaitLease(l.run); err != nil {
		l.abort(err)
		return
	}
	l.msg.Subject, l.msg.Data = l.subjects[to], payload
	switch {
	case l.requests[to.Stage] && l.sendLocally(l.msg.Subject, payload):
	case bare:
		_ = l.Bus.Publish(oneTry, &l.msg) // the connection may have broken just now
	default:
		_ = l.Bus.Publish(l.run, &l.msg) // the receiver counts what it misses
	}
	if !bare {
		l.frames.Add(1)
	}
}

// oneTry has ended, so a publish under it does not wait for a connection.
var oneTry = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// beginDrain has the records for a receiver given back once that has been absent for a lease, or for half the time that ctx allows.
func (l *links) beginDrain(ctx context.Context) {
	timeout := l.Plan.Lease
	if deadline, ok := ctx.Deadline(); ok {
		timeout = min(timeout, time.Until(deadline)/2)
	}
	l.drainTimeout.Store(int64(max(timeout, 0)))
	l.draining.Store(true)
}

// await returns once done is true of the endpoint or, in a drain, with the frames
// whose receiver stays absent. After the cutoff it sends without credit.
func (l *links) await(ctx context.Context, done func(*causal.Endpoint) bool) (undeliverable []causal.Frame, _ error) {
	for cutoff, waitCutoff := l.cutoff.before.Done(), l.waitCutoff.before.Done(); !done(l.Endpoint); {
		timeout := time.Duration(l.drainTimeout.Load())
		if l.cutoff.reached() {
			l.IgnoreCredit()
			cutoff = nil
		}
		if l.waitCutoff.reached() {
			timeout, waitCutoff = math.MinInt64, nil
		}
		if timeout != 0 {
			if undeliverable = l.Reclaim(timeout); len(undeliverable) > 0 || done(l.Endpoint) {
				return undeliverable, nil
			}
		}
		select {
		case <-l.Writable():
		case <-cutoff:
		case <-waitCutoff:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	return nil, nil
}

// takeRest stands in for an ingress that a cutoff has ended. It returns, in causal order, the frames that are still this owner's.
func (l *links) takeRest(ctx context.Context) (frames []causal.Frame) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	for !l.Ended() && ctx.Err() == nil {
		if f, found := l.Next(); found {
			frames = append(frames, f)
			continue
		}
		select {
		case <-l.Readable():
		case <-ctx.Done():
		}
	}
	return frames
}
