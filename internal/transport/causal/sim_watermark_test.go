package causal

import (
	"slices"
	"time"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

// simTime is a process's part in watermarks. Its own is the simulated time of its last flush.
type simTime struct {
	watermark time.Duration
	wanted    []ring.Time // of each sender, by source number
	given     []ring.Time // by NextProgress
	sources   map[Address]int
}

// sortInput numbers the senders of a stage that sorts.
func (s *simStage) sortInput() {
	source := 0
	for i := range s.from {
		for edge := &s.from[i]; !edge.Feedback && len(edge.Sources) < edge.Partitions; source++ {
			edge.Sources = append(edge.Sources, source)
		}
	}
}

func (p *process) startTime() {
	p.advance()
	p.endpoint.Flush()
	p.sources = map[Address]int{}
	for _, c := range p.endpoint.sorted {
		p.sources[c.Address] = c.source
	}
	p.wanted, p.given = make([]ring.Time, len(p.sources)), make([]ring.Time, len(p.sources))
}

// recordTime returns one that the process's watermark allows.
func (p *process) recordTime() ring.Time { return ring.Time(p.now - p.upTo(p.now-p.watermark)) }

func (p *process) advance() {
	p.watermark = p.now
	p.endpoint.Advance(ring.Time(p.now))
}

// wantWatermarks asks every sender to reach the present.
func (p *process) wantWatermarks() {
	for i := range p.wanted {
		p.wanted[i] = ring.Time(p.now)
	}
	p.endpoint.Demand(p.wanted, make([]bool, len(p.wanted)))
}

// heedWants moves an idle sender's watermark only on request. One with records to flush moves it then.
func (p *process) heedWants() {
	if signalled(p.endpoint.WantedChanged()) && len(p.endpoint.dirty) == 0 && p.endpoint.Wanted(ring.Time(p.watermark)) != noWant {
		p.advance()
		p.endpoint.Flush()
	}
}

func (p *process) takeProgress() {
	for progress, ok := p.endpoint.NextProgress(); ok; progress, ok = p.endpoint.NextProgress() {
		p.given[progress.Source] = progress.Watermark
	}
}

// checkTime exempts a sender that may have had two owners at once, each with its own time.
func (p *process) checkTime(f *Frame, r *Record) {
	t := p.truth(r)
	if p.faulty && slices.ContainsFunc(p.processes, func(q *process) bool { return q.self == f.Peer && q.replaced }) {
		return
	}
	if source, sorted := p.sources[f.Peer]; sorted && !t.feedback && r.Now < p.given[source] {
		p.fail("watermark", "%s got a record of %v from %s after the watermark %v", p.self, time.Duration(r.Now), f.Peer, time.Duration(p.given[source]))
	}
}

func (p *process) awaitsWatermark() bool {
	return slices.ContainsFunc(p.endpoint.sorted, func(c *inbound) bool { return p.given[c.source] < p.wanted[c.source] })
}
