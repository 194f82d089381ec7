package ingress

import (
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/natsx/header"
	"github.com/ringbus/ringbus/internal/partition/inflight"
	"github.com/ringbus/ringbus/internal/partition/stats"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/transport"
)

// prefetcher decodes the large messages among the next few, on spare cores.
type prefetcher struct {
	inflight.Parallelism
	inputs []input
	stats  *stats.Live
	jobs   []decodeJob // message n has jobs[n % len(jobs)]

	taken, offered int // messages; taken ≤ offered ≤ taken + Goroutines
}

type decodeJob struct {
	done     sync.WaitGroup
	msg      *nats.Msg        // nil unless it has prepared a decoder for that
	decoders []*codec.Decoder // by input
}

// newPrefetcher returns nil if there are no cores to spare.
func newPrefetcher(limits inflight.Parallelism, inputs []input, s *stats.Live) *prefetcher {
	if limits.Goroutines == 0 {
		return nil
	}
	p := &prefetcher{Parallelism: limits, inputs: inputs, stats: s, jobs: make([]decodeJob, limits.Goroutines+1)}
	for i := range p.jobs {
		p.jobs[i].decoders = make([]*codec.Decoder, len(inputs))
	}
	return p
}

// advance is called for each message that the ingress takes, with those that wait behind it.
func (p *prefetcher) advance(waiting []transport.Message) {
	p.taken++
	for p.offered = max(p.offered, p.taken); p.offered-p.taken < min(len(waiting), p.Goroutines); p.offered++ {
		m := &waiting[p.offered-p.taken]
		in, size := &p.inputs[m.Input], len(m.Msg.Data)
		if size >= p.LeastBytes && !in.Format.FixedSize() && (in.MaxBytes == 0 || size <= in.MaxBytes) && header.ReadEncoding(m.Msg.Header) == "" {
			p.start(&p.jobs[p.offered%len(p.jobs)], m)
		}
	}
}

func (p *prefetcher) start(j *decodeJob, m *transport.Message) {
	j.done.Wait() // its last message may have been refused unread
	if j.decoders[m.Input] == nil {
		j.decoders[m.Input] = p.inputs[m.Input].Codec.NewDecoder()
	}
	j.msg = m.Msg
	decoder, payload := j.decoders[m.Input], m.Msg.Data
	j.done.Go(func() {
		decoder.Reset(payload)
		decoder.DecodeAhead(p.MostBytes)
		p.stats.DecodedAhead.Add(uint64(min(len(payload), p.MostBytes)))
	})
}

// claim swaps an input's decoder for one that has started on the message in hand, if a job has one.
func (p *prefetcher) claim(m transport.Message) bool {
	if p == nil || p.taken == 0 {
		return false
	}
	j, in := &p.jobs[(p.taken-1)%len(p.jobs)], &p.inputs[m.Input]
	if j.msg != m.Msg {
		return false
	}
	j.done.Wait()
	j.msg, j.decoders[m.Input], in.decoder = nil, in.decoder, j.decoders[m.Input]
	return true
}
