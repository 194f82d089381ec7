package partition

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport/causal"
)

// inboxSlots exceeds the frames that credit allows. Any that is dropped all the same is counted as a gap.
const inboxSlots = 1 << 17

// links joins a partition's channel endpoint to core NATS. Each partition has one inbox
// subject, for frames, heartbeats and credit alike, and one goroutine, the pump, that reads it.
type links struct {
	*causal.Endpoint
	bus      *bus.Conn
	hold     func(context.Context) error
	subjects map[causal.Address]string // of each peer's inbox
	own      string
	out      []causal.Edge
	inbox    chan *nats.Msg
	barriers chan chan struct{} // each is closed once the endpoint has all that the inbox held
	frames   atomic.Uint64      // published with records
	patience atomic.Int64       // how long a drain waits for an absent receiver, in nanoseconds; zero before a drain

	// What the endpoint's Send needs. It is called under the endpoint's lock.
	life      context.Context
	abort     context.CancelCauseFunc
	msg       nats.Msg
	bareBytes int // the size of a message without records, as the first one is
}

// newLinks returns nil for a stage that has none.
func newLinks(opts Options, c *counters) *links {
	s := opts.Stage
	if len(s.LinksIn)+len(s.LinksOut) == 0 {
		return nil
	}
	self := causal.Address{Stage: s.Name, Partition: opts.Index}
	l := &links{
		bus: opts.Bus, hold: opts.Hold, subjects: map[causal.Address]string{}, own: inboxSubject(opts.Plan, self),
		out:   edgesOf(s.LinksOut, func(link *plan.Link) *plan.Stage { return link.To }),
		inbox: make(chan *nats.Msg, inboxSlots), barriers: make(chan chan struct{}),
	}
	in := edgesOf(s.LinksIn, func(link *plan.Link) *plan.Stage { return link.From })
	for _, edge := range slices.Concat(in, l.out) {
		for partition := range edge.Partitions {
			peer := causal.Address{Stage: edge.Stage, Partition: partition}
			l.subjects[peer] = inboxSubject(opts.Plan, peer)
		}
	}
	fingerprint, _ := strconv.ParseUint(opts.Plan.Version().Digest(), 16, 64) // a digest is 16 hex digits
	l.Endpoint = causal.New(causal.Config{
		Self: self, Incarnation: opts.Incarnation, Fingerprint: fingerprint,
		From: in, To: l.out, Unordered: !s.Causal, MaxWait: s.MaxWait,
		MaxPayload: opts.Bus.MaxPayload(), WindowBytes: opts.limits.windowBytes, Clock: opts.clock,
		Send: l.send, Report: newReporter(opts.Log, l.subjects, c).report,
	})
	return l
}

func inboxSubject(p *plan.Plan, of causal.Address) string {
	return fmt.Sprintf("ring.%s.link.%s.%d", p.Name, of.Stage, of.Partition)
}

// edgesOf groups links by the stage at their far end.
func edgesOf(all []*plan.Link, far func(*plan.Link) *plan.Stage) (edges []causal.Edge) {
	for _, link := range all {
		stage := far(link)
		if edgeOf(edges, link, stage) < 0 {
			edges = append(edges, causal.Edge{Stage: stage.Name, Partitions: stage.Partitions, Feedback: link.Feedback, Links: map[uint16]causal.Link{}})
		}
		edges[edgeOf(edges, link, stage)].Links[uint16(link.Number)] = causal.Link{RecordBytes: link.Record.Size, MaxHops: uint16(link.MaxHops)}
	}
	return edges
}

func edgeOf(edges []causal.Edge, link *plan.Link, far *plan.Stage) int {
	return slices.IndexFunc(edges, func(e causal.Edge) bool { return e.Stage == far.Name && e.Feedback == link.Feedback })
}

// open subscribes, greets the peers and starts the pump. Call stop once the endpoint is closed.
func (l *links) open(ctx context.Context, abort context.CancelCauseFunc, draining <-chan struct{}) (stop func(), _ error) {
	sub, err := l.bus.Subscribe(ctx, l.own, l.inbox)
	if err != nil {
		return nil, err
	}
	l.life, l.abort = ctx, abort
	l.Open()
	pumping, stopPumping := context.WithCancel(ctx)
	var pump sync.WaitGroup
	pump.Go(func() { l.pump(pumping, draining) })
	return func() {
		stopPumping()
		pump.Wait()
		_ = sub.Unsubscribe() // fails only if it has ended already
	}, nil
}

// pump never waits for the ingress or the egress, so a slow partition does not look silent.
func (l *links) pump(ctx context.Context, draining <-chan struct{}) {
	ticker := time.NewTicker(l.Period())
	defer ticker.Stop()
	for {
		select {
		case m := <-l.inbox:
			l.Receive(m.Data)
			l.receiveWaiting()
		case barrier := <-l.barriers:
			l.receiveWaiting()
			close(barrier)
		case <-ticker.C:
			// Silence in an outage is no peer's fault, but a drain must be able to give up on them.
			connected := l.bus.Connected()
			if connected || isClosed(draining) {
				l.Tick()
			}
			if !connected {
				l.Excuse()
			}
		case <-ctx.Done():
			return
		}
	}
}

func (l *links) receiveWaiting() {
	for range len(l.inbox) {
		l.Receive((<-l.inbox).Data)
	}
}

// send holds records back through an outage. Heartbeats and credit are let go, since the next ones make up for them.
func (l *links) send(to causal.Address, payload []byte) {
	if l.bareBytes == 0 {
		l.bareBytes = len(payload)
	}
	bare := len(payload) == l.bareBytes
	if bare && !l.bus.Connected() {
		return
	}
	if err := l.hold(l.life); err != nil {
		l.abort(err)
		return
	}
	l.msg.Subject, l.msg.Data = l.subjects[to], payload
	if bare {
		_ = l.bus.Publish(impatient, &l.msg) // the connection may have broken just now
		return
	}
	_ = l.bus.Publish(l.life, &l.msg) // the receiver counts what it misses
	l.frames.Add(1)
}

// impatient has ended, so a publish under it makes one try.
var impatient = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// lateness returns nil for a frame that kernels may see.
func lateness(f *causal.Frame) *failure {
	if !f.Late {
		return nil
	}
	return fault(codeLate, fmt.Sprintf("%s was passed over as silent, and later records have been handled since", f.Peer))
}

// linkFailure explains why the endpoint refused a record.
func linkFailure(err error) *failure {
	switch {
	case errors.Is(err, causal.ErrHopLimit):
		return fault(codeHopLimit, err.Error())
	case errors.Is(err, causal.ErrFeedbackFull):
		return fault(codeFeedbackFull, err.Error())
	}
	return fault(codeTooLarge, err.Error())
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
