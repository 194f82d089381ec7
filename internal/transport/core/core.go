// Package core is the transport of a pipeline that is not durable. A partition reads core NATS subscriptions and
// users' streams, publishes its results on core NATS, and exchanges frames with other stages over causal channels.
//
// Where there is JetStream, a drain saves the state and the positions in streams, and hands the subscriptions over
// to a standby. Only input that a drain has no time for is stored. A record that a failure cuts off becomes a dead letter,
// and one that cannot even be that is counted as dropped. Messages that arrive faster than they are handled wait
// in a bounded queue, beyond which they are dropped and counted. Streams and other stages are made to wait instead.
package core

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/halt"
	"github.com/ringbus/ringbus/internal/state/saved"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/causal"
	"github.com/ringbus/ringbus/internal/transport/stream"
)

// warningInterval is the least time between two warnings of one kind.
const warningInterval = 10 * time.Second

// Options says which partition to connect, and how.
type Options struct {
	Plan  *plan.Plan
	Stage *plan.Stage  // one of Plan.Stages
	Index int          // which of the stage's partitions this is
	Bus   *bus.Conn    // any number of partitions may share it; the caller closes it
	Log   *slog.Logger // nil discards

	// Incarnation is greater than that of any earlier run of this partition. Zero means the system's time.
	Incarnation uint64
	// AwaitLease is called before anything is published. It waits while the right to run this partition
	// is in doubt, and fails once it is lost, which ends the run. Nil always agrees.
	AwaitLease func(context.Context) error
	// Now is the physical clock, in Unix nanoseconds. After moving it, quiesce the partition. Nil means the system's.
	Now func() int64

	Fingerprints *causal.Fingerprints // lets a reload change the [Fingerprint]; nil keeps that of Plan

	Saved      *saved.Partition // where the state is loaded from and saved; nil if it is not kept
	OnSaved    func()           // hears that a drain has saved it; set if Saved is
	Waits      *stream.Waits    // may be nil
	AcceptLoss halt.Accepted    // of messages in streams

	// Standby is nil unless partitions can be handed over. Previous is the worker that owned this one last.
	Standby    *Standby
	Succession Succession
	Previous   string

	// Discards reports that a drain is to save the state at once, and drop the input that waits. Nil means never.
	Discards func() bool
	// Suspends reports that a drain is to be a suspension, which needs a Standby. Nil means never.
	Suspends func() bool
	// KeepsPause reports that a drain is to handle no input, provided that the next owner can get it. Nil means never.
	KeepsPause func() bool

	// BeforeSubscribe may delay the subscriptions of a partition that takes over none. It may be nil.
	BeforeSubscribe func(context.Context)

	Predecessors []Predecessor // set for a partition's first run in a version that replaces another

	QueuedMessages, QueuedBytes int // bound what waits for the ingress; zero means 524,288 and 128 MiB
	WindowBytes                 int // bounds what is queued on each channel; zero leaves that to package causal
}

// common is what all parts of one transport use.
type common struct {
	Options
	clock   *hlc.Clock    // stamps inputs, frames and outputs alike
	dropped atomic.Uint64 // records
	joined  atomic.Bool   // a successor has answered, and is queueing the input; or it is being suspended

	cutoff     cutoff // from then on, no input is handled
	waitCutoff cutoff // from then on, no receiver that is absent is waited for; it does not come before cutoff

	drainEnd atomic.Pointer[time.Time] // the deadline of the drain; nil if there is none
}

func newCommon(opts Options) *common {
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	opts.Incarnation = cmp.Or(opts.Incarnation, uint64(time.Now().UnixNano()))
	opts.QueuedMessages, opts.QueuedBytes = cmp.Or(opts.QueuedMessages, 1<<19), cmp.Or(opts.QueuedBytes, 128<<20)
	if opts.AwaitLease == nil {
		opts.AwaitLease = func(context.Context) error { return nil }
	}
	for _, ask := range []*func() bool{&opts.Discards, &opts.Suspends, &opts.KeepsPause} {
		if *ask == nil {
			*ask = func() bool { return false }
		}
	}
	c := &common{Options: opts, clock: hlc.New(opts.Now, opts.Plan.MaxDrift)}
	c.cutoff.before, c.cutoff.end = context.WithCancel(context.Background())
	c.waitCutoff.before, c.waitCutoff.end = context.WithCancel(context.Background())
	return c
}

// New returns a transport that does nothing until its source is opened.
func New(opts Options) transport.Transport {
	c := newCommon(opts)
	in := &source{
		common: c, subs: newSubscriptions(c), streams: newStreams(c), links: newLinks(c), handover: handover{common: c},
		stopped: make(chan struct{}), mayRead: make(chan struct{}), timer: time.NewTimer(0), sorts: c.Stage.Timing.Sorts(), announcer: newAnnouncer(c), uptime: uptime{common: c},
	}
	out := &sink{common: c, links: in.links}
	return transport.Transport{Source: in, Sink: out, Recovery: &recovery{common: c, source: in, sink: out}}
}

// poll returns once done does. It is for waits that are rare and brief, and that nothing signals.
func poll(ctx context.Context, done func() bool) error {
	return jsapi.Poll(ctx, time.Millisecond, done)
}
