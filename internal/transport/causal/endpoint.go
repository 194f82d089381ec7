package causal

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

const (
	ticksPerWait = 8 // periods in MaxWait

	// By default an endpoint's channels of one direction share a budget, within bounds for each.
	budgetBytes    = 32 << 20
	minWindowBytes = 256 << 10
	maxWindowBytes = 4 << 20

	// queuedWindows bounds a receiver's queue. It exceeds one window, since a sender that is let back in
	// may still hold credit from before, and each one that calls IgnoreCredit adds what it held.
	queuedWindows = 8

	defaultFrameBytes = 128 << 10
)

// Address names a partition. A stage's name has at most 255 bytes.
type Address struct {
	Stage     string
	Partition int
}

func (a Address) String() string { return fmt.Sprintf("stage %s, partition %d", a.Stage, a.Partition) }

// Edge stands for the channels to or from every partition of one stage. In each direction
// a stage may have two edges: one for its feedback links, and one for the rest.
type Edge struct {
	Stage      string
	Partitions int
	Feedback   bool            // outside the causal order; it never makes the egress wait
	Links      map[uint16]Link // by the number that records carry
	// WindowBytes, unless it is zero, lowers [Config.WindowBytes] for these channels. Their frames are cut at a quarter of it.
	WindowBytes int
	// Pausable channels get their first credit only once [Endpoint.Demand] has said that they are not paused.
	Pausable bool

	// Sources is set on an incoming edge whose records the receiver sorts by time. It gives each
	// sending partition a number, which is its index in [Endpoint.Demand] and its [Progress.Source].
	Sources  []int
	Retained bool // those senders' input waits for them, so their watermarks are never passed over
}

// Link is one kind of record on an edge.
type Link struct {
	RecordBytes int
	MaxHops     uint16 // on a feedback edge, a record with this many hops behind it is refused
}

// Config describes one partition's place in a pipeline.
type Config struct {
	Self Address
	// Incarnation is above zero, new for each endpoint, and greater than those that had this address before.
	// One that is lower is refused until the other has closed, or been silent for MaxWait.
	Incarnation uint64
	// Fingerprint is equal at endpoints that agree on links and their records.
	Fingerprint  uint64
	Fingerprints *Fingerprints // if set, it replaces Fingerprint, so that a reload can change that

	From, To  []Edge
	Unordered bool          // take frames as they arrive, and never wait
	MaxWait   time.Duration // how long a peer may be silent; zero means a second

	MaxPayload int // the most bytes in a message
	FrameBytes int // the size at which a frame is cut, unless one record is larger; zero means 128 KiB
	// WindowBytes bounds each channel's queue, at the receiver and at the sender, which may pass it
	// by one flush. Zero shares 32 MiB among the channels, giving each from 256 KiB to 4 MiB.
	WindowBytes int

	Clock *hlc.Clock // the one that stamps this partition's inputs

	// These are called one at a time, with the endpoint locked, so they must not call it.
	// Send keeps no reference to the payload. It may block or lose the message, but keeps the order.
	Send   func(to Address, payload []byte)
	Report func(Event)
}

// Endpoint is one partition's end of all its channels.
//
// Add, Advance and Flush belong to one goroutine. Any goroutine may call the other methods.
type Endpoint struct {
	config     Config
	ins        []*inbound
	outs       []*outbound
	edges      [][]*outbound // outs by edge and partition
	bySender   map[channelID]*inbound
	byReceiver map[channelID]*outbound

	maxQueuedBytes     int // on an inbound channel; frames beyond it are lost
	headBytes          int // of every message that this endpoint sends
	readable, writable chan struct{}
	requested          chan struct{} // see WantedChanged
	sorted             []*inbound    // those of ins that have a source number

	// Only Add, Advance and Flush use these.
	dirty    []*outbound // the channels with open frames
	cause    hlc.Stamp   // ≥ the device stamp of every record added
	advanced ring.Time   // the watermark after the next flush

	mu        sync.Mutex
	scratch   []byte    // for messages without records
	arrivals  uint64    // frames queued so far
	highest   hlc.Stamp // ≥ the stamp of every frame queued so far
	released  hlc.Stamp // ≥ that of every frame released in causal order
	watermark ring.Time // as of the last flush, which alone writes it
	draining  bool      // Drain was called
	demanded  bool      // Demand was called
	started   bool      // every receiver has answered or been given up on
	stopping  bool      // Stop was called
	ended     bool      // nothing more is taken in
	finishing bool      // nothing more will be flushed
	closed    bool

	progressed atomic.Bool // NextProgress may have something

	blockedSince int64        // when Next first found frames of which none could go; zero if it has released one since
	waited       atomic.Int64 // the total for Waited, in nanoseconds
}

type channelID struct {
	Address
	feedback bool
}

// New returns an endpoint that has sent nothing yet.
func New(config Config) *Endpoint {
	config.MaxWait = cmp.Or(config.MaxWait, time.Second)
	config.FrameBytes = min(cmp.Or(config.FrameBytes, defaultFrameBytes), config.MaxPayload)
	e := &Endpoint{
		config: config, bySender: map[channelID]*inbound{}, byReceiver: map[channelID]*outbound{},
		headBytes: fixedHeadBytes + len(config.Self.Stage),
		readable:  make(chan struct{}, 1), writable: make(chan struct{}, 1), requested: make(chan struct{}, 1),
	}
	e.scratch = make([]byte, e.headBytes)
	inWindow, outWindow := cmp.Or(config.WindowBytes, windowPerChannel(config.From)), cmp.Or(config.WindowBytes, windowPerChannel(config.To))
	e.maxQueuedBytes = queuedWindows * inWindow
	for _, edge := range config.From {
		sizes := sizesByLink(edge.Links)
		for partition := range edge.Partitions {
			c := &inbound{peer: newPeer(edge, partition, inWindow), sizes: sizes, ordered: !edge.Feedback && !config.Unordered}
			e.ins, e.bySender[c.channelID] = append(e.ins, c), c
			if edge.Sources != nil {
				c.timing = timing{sorted: true, source: edge.Sources[partition], retained: edge.Retained}
				e.sorted = append(e.sorted, c)
			}
		}
	}
	for _, edge := range config.To {
		for partition := range edge.Partitions {
			c := &outbound{peer: newPeer(edge, partition, outWindow), frameBytes: config.FrameBytes}
			if edge.WindowBytes > 0 {
				c.frameBytes = min(c.frameBytes, edge.WindowBytes/4)
			}
			e.outs, e.byReceiver[c.channelID] = append(e.outs, c), c
		}
		e.edges = append(e.edges, e.outs[len(e.outs)-edge.Partitions:])
	}
	return e
}

func windowPerChannel(edges []Edge) int {
	channels := 0
	for _, edge := range edges {
		channels += edge.Partitions
	}
	return min(max(budgetBytes/max(channels, 1), minWindowBytes), maxWindowBytes)
}

// Open introduces the endpoint to its peers. Call it once the inbox is sure to get their answers.
func (e *Endpoint) Open() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, c := range e.ins {
		e.grant(c, flagAsk)
	}
	for _, c := range e.outs {
		e.heartbeat(c, flagAsk)
	}
}

// Receive takes a message from the inbox. It keeps the payload, and reports whatever is wrong with it.
func (e *Endpoint) Receive(payload []byte) {
	var m message
	in, out, err := e.route(&m, payload)
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.closed:
	case err != nil:
		e.config.Report(Event{Kind: kindOf(err), Peer: Address{string(m.stage), m.partition}, Err: err})
	case in != nil:
		e.receiveFrame(in, &m)
	default:
		e.receiveGrant(out, &m)
	}
}

// route checks a message and finds its channel. It reads nothing that changes, so it needs no lock.
func (e *Endpoint) route(m *message, payload []byte) (in *inbound, out *outbound, err error) {
	if err := m.parse(payload); err != nil {
		return nil, nil, err
	}
	if !e.config.takes(m.fingerprint) {
		return nil, nil, fmt.Errorf("%w: its fingerprint is %016x, not %016x", errMismatch, m.fingerprint, e.config.fingerprint())
	}
	if m.has(flagGrant) {
		out = e.byReceiver[channelID{Address{string(m.stage), m.partition}, m.has(flagFeedback)}]
	} else if in = e.bySender[channelID{Address{string(m.stage), m.partition}, m.has(flagFeedback)}]; in != nil {
		err = checkRecords(m.body, m.records, in.sizes)
	}
	if in == nil && out == nil {
		err = fmt.Errorf("%w: this partition has no such channel", errMismatch)
	}
	return in, out, err
}

func kindOf(err error) Kind {
	switch {
	case errors.Is(err, errVersion):
		return UnknownVersion
	case errors.Is(err, errMismatch):
		return Mismatch
	}
	return BadFrame
}

// Period returns the time between calls of Tick.
func (e *Endpoint) Period() time.Duration {
	return max(e.config.MaxWait/ticksPerWait, time.Millisecond)
}

// Tick says that a period has passed in which the inbox was being read. Silence is counted in ticks, so the caller
// skips those that it missed: a process that was frozen or disconnected then does not take its peers for silent.
func (e *Endpoint) Tick() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return
	}
	for _, c := range e.ins {
		e.tickInbound(c)
	}
	for _, c := range e.outs {
		e.tickOutbound(c)
	}
}

// Queued returns how many frames wait to be released, and how many wait for credit from a receiver that is there and has not paused them.
func (e *Endpoint) Queued() (unread, unsent int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, c := range e.ins {
		unread += c.queue.len()
	}
	for _, c := range e.outs {
		if !c.absent() && !c.paused {
			unsent += c.backlog.len()
		}
	}
	return unread, unsent
}

// Close tells the peers not to wait for this endpoint. It returns the frames that were received
// but not released, and those flushed but not sent. The ingress and the egress must have stopped.
func (e *Endpoint) Close() (unread, unsent []Frame) {
	e.Flush()
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return nil, nil
	}
	e.closed, e.ended = true, true
	for _, c := range e.ins {
		for c.queue.len() > 0 {
			unread = append(unread, c.take())
		}
		e.grant(c, 0)
	}
	for _, c := range e.outs {
		unsent = e.takeBacklog(c, unsent)
		e.heartbeat(c, flagGone)
		e.reportUnconfirmed(c)
	}
	return unread, unsent
}

// send fills in who m is from and for, and sends it. The payload starts with room for the head.
func (e *Endpoint) send(to *peer, m *message, payload []byte) {
	m.fingerprint, m.partition = e.config.fingerprint(), e.config.Self.Partition
	m.from, m.to = e.config.Incarnation, to.incarnation
	if to.feedback {
		m.flags |= flagFeedback
	}
	m.appendHead(payload[:0], e.config.Self.Stage)
	e.config.Send(to.Address, payload)
}
