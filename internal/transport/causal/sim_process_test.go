package causal

import (
	"bytes"
	"time"

	"github.com/ringbus/ringbus/hlc"
)

const simEpoch = 1_800_000_000 * time.Second

// process is one incarnation of a partition. It drives an endpoint as the package's
// documentation says, and waits only for the signals that it names, so a lost one is a stall.
type process struct {
	*world
	checkState
	simTime
	number   int
	self     Address
	stage    *simStage
	endpoint *Endpoint
	clock    *hlc.Clock

	skew                   time.Duration
	busyUntil, frozenUntil time.Duration
	downFor                time.Duration               // between its stop and its successor's start
	arrives                [maxProcesses]time.Duration // when its latest message reaches each process
	cutOff, replaced       bool
	stopping, ended, dead  bool

	outside     int // inputs that wait
	frame       Frame
	flight      []simOrigin // in the executor
	flightBound int
	deviceStamp hlc.Stamp

	ingressIdle, egressIdle bool // it has no step on the agenda
	awaitsFrame, awaitsRoom bool
}

// simOrigin is an input with what the kernels made of it.
type simOrigin struct {
	hops    uint16
	results []simResult
}

type simResult struct {
	history history
	stamp   hlc.Stamp
}

func (w *world) start(s *simStage, partition int, predecessor *process) {
	p := &process{
		world: w, number: len(w.processes), self: Address{s.name, partition}, stage: s, flightBound: pick(w, 1, 4, 16),
		skew: pick(w, 0, 0, 2*time.Second, -2*time.Second, w.upTo(time.Millisecond)), ingressIdle: true, egressIdle: true,
	}
	if predecessor != nil && !w.faulty {
		p.handled = predecessor.handled
	}
	p.startedAt, p.owners = w.now, map[channelID]owner{}
	creep := pick(w, 0, 100*time.Microsecond) // real time passes between two readings
	p.clock = hlc.New(func() int64 { p.skew += creep; return int64(simEpoch + w.now + p.skew) }, 5*time.Second)
	incarnation := uint64(100 + p.number)
	if w.faulty && w.chance(0.2) {
		incarnation = uint64(99 - p.number)
	}
	p.endpoint = New(Config{
		Self: p.self, Incarnation: incarnation, From: s.from, To: s.to, Unordered: s.unordered, MaxWait: simWait,
		MaxPayload: 1000, FrameBytes: w.frameBytes, WindowBytes: w.windowBytes, Clock: p.clock, Send: p.send, Report: p.checkEvent,
	})
	w.processes, s.owners[partition] = append(w.processes, p), p
	p.startTime()
	p.endpoint.Open()
	var tick func()
	tick = func() {
		p.endpoint.Tick()
		p.after(p.endpoint.Period(), tick)
	}
	p.after(p.endpoint.Period(), tick)
	if s.outside {
		p.outside = w.IntN(2)
	}
	p.wakeIngress()
}

func (p *process) after(wait time.Duration, do func()) { p.post(p, wait, do) }

// send reaches every process that has the inbox, in order, as NATS does.
func (p *process) send(to Address, payload []byte) {
	payload = bytes.Clone(payload)
	var m message
	if err := m.parse(payload); err != nil {
		p.fail("frame", "%v", err)
	}
	for _, q := range p.processes {
		if q.self != to {
			continue
		}
		if m.to == q.endpoint.config.Incarnation {
			q.sentBy[p.number] += m.records
		}
		if q.dead || p.cutOff || q.cutOff || p.loss > 0 && p.chance(p.loss) {
			continue
		}
		at := p.now + p.upTo(p.maxDelay)
		if p.loss == 0 || !p.chance(p.loss) {
			at = max(at, p.arrives[q.number])
		}
		p.arrives[q.number] = max(at, p.arrives[q.number])
		q.after(at-p.now, func() { q.receive(p, payload) })
	}
}

func (p *process) heedSignals() {
	p.heedWants()
	if p.awaitsFrame && signalled(p.endpoint.Readable()) {
		p.wakeIngress()
	}
	if p.awaitsRoom && signalled(p.endpoint.Writable()) {
		p.awaitsRoom = false
		p.after(0, p.egress)
	}
}

func signalled(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (p *process) wakeIngress() {
	if p.ingressIdle && !p.ended {
		p.ingressIdle, p.awaitsFrame = false, false
		p.after(0, p.ingress)
	}
}

func (p *process) wakeEgress() {
	if p.egressIdle {
		p.egressIdle = false
		p.after(max(p.upTo(p.stage.cost), p.busyUntil-p.now), p.egress)
	}
}

func (p *process) ingress() {
	p.ingressIdle = true
	for len(p.flight) < p.flightBound {
		var r Record
		switch {
		case p.frame.Next(&r):
			if p.checkRecord(&p.frame, &r) {
				p.execute(p.frame.Stamp, r.Hops)
			}
		case p.outside > 0 && p.chance(0.5):
			p.outside--
			p.execute(p.clock.Now(), 0)
		case p.nextFrame(), p.outside > 0:
		default:
			if p.ended = p.endpoint.Ended(); p.ended {
				p.wakeEgress()
			}
			p.awaitsFrame = !p.ended
			return
		}
	}
	p.waiting = false
}

func (p *process) nextFrame() (ok bool) {
	p.takeProgress()
	p.frame, ok = p.endpoint.Next()
	p.checkWait(ok)
	return ok
}

// execute stands for the kernels. Each result may depend on all that they have handled or emitted before.
func (p *process) execute(stamp hlc.Stamp, hops uint16) {
	o := simOrigin{hops: hops}
	for range pick(p.world, 0, 1, 1, 1, 2) {
		p.deviceStamp = max(p.deviceStamp, stamp) + 1 + hlc.Stamp(p.IntN(20))
		p.history[p.number]++
		o.results = append(o.results, simResult{p.history, p.deviceStamp})
	}
	p.flight = append(p.flight, o)
	p.wakeEgress()
}

// egress adds some origins, and flushes them a little later. The receive loop and the ingress go on in between.
func (p *process) egress() {
	switch {
	case len(p.flight) > 0 && p.endpoint.Room():
		taken := 1 + p.IntN(len(p.flight))
		for _, o := range p.flight[:taken] {
			for _, result := range o.results {
				p.emit(result, o.hops)
			}
		}
		p.after(p.upTo(p.stage.cost), func() { p.flush(taken) })
	case len(p.flight) == 0 && !p.ended:
		p.egressIdle = true
	case len(p.flight) == 0 && p.endpoint.Delivered():
		p.close()
	default:
		p.awaitsRoom = true
	}
}

func (p *process) emit(result simResult, hops uint16) {
	for i, edge := range p.stage.to {
		if p.allowance == 0 || p.chance(0.2) {
			continue
		}
		p.allowance--
		r := Record{Hops: hops, Now: p.recordTime(), Data: be.AppendUint32(nil, uint32(len(p.records)))}
		err := p.endpoint.Add(i, p.IntN(edge.Partitions), result.stamp, &r)
		p.records = append(p.records, simRecord{simResult: result, from: p, feedback: edge.Feedback, done: err != nil})
		if err != nil && !edge.Feedback {
			p.fail("lost", "%v", err)
		}
	}
}

func (p *process) flush(taken int) {
	p.advance()
	p.endpoint.Flush()
	p.checkBacklog()
	p.flight, p.egressIdle = p.flight[taken:], true
	p.wakeIngress()
	if len(p.flight) > 0 || p.ended {
		p.wakeEgress()
	}
}

func (p *process) stop() {
	p.stopping = true
	p.endpoint.Stop()
}

func (p *process) close() {
	p.checkLeftovers(p.endpoint.Close())
	p.dead = true
	p.seen[simHandover]++
	p.startAfter(p.downFor, p.stage, p.self.Partition, p)
	p.endFault()
}
