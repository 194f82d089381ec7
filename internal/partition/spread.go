package partition

import (
	"runtime"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/record/codec"
)

// With cores to spare, other goroutines decode ahead of the ingress and encode ahead of the egress.
// They only turn bytes into bytes. The ingress and the egress still take every record in turn, and
// decide and stamp everything, so no result and no order depends on who did that work.

// spreading says when to do so.
type spreading struct {
	helpers    int // of the ingress, and as many of the egress
	leastBytes int // of payload that repay waking one
	mostBytes  int // about what one holds; the ingress or the egress does the rest itself
}

func defaultSpreading() spreading {
	const taken = 3 // by the connection's reader, the ingress and the egress
	return spreading{helpers: min(max(runtime.GOMAXPROCS(0)-taken, 0), 8), leastBytes: 4 << 10, mostBytes: 1 << 20}
}

// decodeHelpers work on the large messages among the next few in a source's queue.
type decodeHelpers struct {
	spreading
	inputs []input
	jobs   []decodeJob // message n has jobs[n % len(jobs)]

	taken, offered int // messages; taken ≤ offered ≤ taken + helpers
}

type decodeJob struct {
	done     sync.WaitGroup
	msg      *nats.Msg        // nil unless it has prepared a decoder for that
	decoders []*codec.Decoder // by input
}

// newDecodeHelpers returns nil if there are to be none.
func newDecodeHelpers(s spreading, inputs []input) *decodeHelpers {
	if s.helpers == 0 {
		return nil
	}
	h := &decodeHelpers{spreading: s, inputs: inputs, jobs: make([]decodeJob, s.helpers+1)}
	for i := range h.jobs {
		h.jobs[i].decoders = make([]*codec.Decoder, len(inputs))
	}
	return h
}

// advance is called for each message that the ingress takes, with those that wait behind it.
func (h *decodeHelpers) advance(waiting []delivery) {
	h.taken++
	for h.offered = max(h.offered, h.taken); h.offered-h.taken < min(len(waiting), h.helpers); h.offered++ {
		d := &waiting[h.offered-h.taken]
		in, size := &h.inputs[d.input], len(d.msg.Data)
		if size >= h.leastBytes && in.Format != codec.Raw && (in.MaxBytes == 0 || size <= in.MaxBytes) {
			h.start(&h.jobs[h.offered%len(h.jobs)], d)
		}
	}
}

func (h *decodeHelpers) start(j *decodeJob, d *delivery) {
	j.done.Wait() // its last message may have been refused unread
	if j.decoders[d.input] == nil {
		j.decoders[d.input] = h.inputs[d.input].Codec.NewDecoder()
	}
	j.msg = d.msg
	decoder, payload := j.decoders[d.input], d.msg.Data
	j.done.Go(func() {
		decoder.Reset(payload)
		decoder.DecodeAhead(h.mostBytes)
	})
}

// claim swaps an input's decoder for one that has started on the message in hand, if a helper has one.
func (h *decodeHelpers) claim(d delivery) bool {
	if h == nil || h.taken == 0 {
		return false
	}
	j, in := &h.jobs[(h.taken-1)%len(h.jobs)], &h.inputs[d.input]
	if j.msg != d.msg {
		return false
	}
	j.done.Wait()
	j.msg, j.decoders[d.input], in.decoder = nil, in.decoder, j.decoders[d.input]
	return true
}

// encodeHelpers each work on a share of the results of one Take. The first share is left to the egress.
type encodeHelpers struct {
	spreading
	origins *origins
	routes  [][]route // the egress's
	shares  []encodeShare

	results []earlyResult // empty unless this Take is shared out
	next    int           // the first that the egress has not had
	length  int           // of each share
	inHand  [][]byte      // the encoded of the last that it has had

	// What the last Take came to, which is the guess for the next.
	encodedBytes, takenOrigins int
}

type earlyResult struct {
	executor.Result
	origin  uint32
	linked  bool     // its kept fields are still packed
	encoded [][]byte // for the routes of its ring; missing or empty where that is left to the egress
}

type encodeShare struct {
	done     sync.WaitGroup
	encoders [][]*codec.Encoder // beside routes
	bytes    []byte
	encoded  [][]byte
}

func newEncodeHelpers(s spreading, table *origins, routes [][]route) encodeHelpers {
	shares := make([]encodeShare, 1+s.helpers)
	for i := range shares[1:] {
		share := &shares[1+i]
		share.encoders = make([][]*codec.Encoder, len(routes))
		for ring := range routes {
			for _, to := range routes[ring] {
				share.encoders[ring] = append(share.encoders[ring], to.codec.NewEncoder())
			}
		}
	}
	return encodeHelpers{spreading: s, origins: table, routes: routes, shares: shares, takenOrigins: 1}
}

// begin shares out the results of some origins, if they are likely to repay it. Call end before they are released.
func (h *encodeHelpers) begin(outlet *executor.Outlet, from, to uint32) {
	count := int(to - from)
	shares := min(h.encodedBytes/h.takenOrigins*count/max(h.leastBytes, 1), len(h.shares))
	if h.encodedBytes, h.takenOrigins = 0, max(count, 1); shares < 2 {
		return
	}
	for origin := from; origin != to; origin++ {
		for r := outlet.Next(origin); r != nil; r = outlet.Next(origin) {
			if r.Fault != nil {
				r.Fault = new(*r.Fault) // the outlet reuses its own
			}
			h.results = append(h.results, earlyResult{Result: *r, origin: origin, linked: h.origins.at(origin).linked != nil})
		}
	}
	h.length = (len(h.results) + shares - 1) / shares
	for i := 1; i*h.length < len(h.results); i++ {
		share, results := &h.shares[i], h.results[i*h.length:min((i+1)*h.length, len(h.results))]
		share.done.Go(func() { h.encode(share, results) })
	}
}

func (h *encodeHelpers) encode(s *encodeShare, results []earlyResult) {
	s.bytes, s.encoded = s.bytes[:0], s.encoded[:0]
	for i := 0; i < len(results) && len(s.bytes) < h.mostBytes; i++ {
		r := &results[i]
		if r.Fault != nil {
			continue
		}
		first := len(s.encoded)
		for n, encoder := range s.encoders[r.Ring] {
			start := len(s.bytes)
			if !r.linked || !h.routes[r.Ring][n].Keeps {
				s.bytes, _ = encoder.Append(s.bytes, r.Record, h.origins.keptAt(r.origin)) // the egress meets a refusal again
			}
			s.encoded = append(s.encoded, s.bytes[start:])
		}
		r.encoded = s.encoded[first:]
	}
}

// result returns the next result of the origin in hand, or nil.
func (e *egress) result() *executor.Result {
	h := &e.helpers
	if len(h.results) == 0 {
		return e.outlet.Next(e.next)
	}
	if h.next == len(h.results) || h.results[h.next].origin != e.next {
		return nil
	}
	if h.next%h.length == 0 {
		h.shares[h.next/h.length].done.Wait()
	}
	r := &h.results[h.next]
	h.next++
	h.inHand = r.encoded
	return &r.Result
}

// encodedFor returns the last result as a helper has encoded it for its ring's nth route, or else nothing.
func (h *encodeHelpers) encodedFor(n int) []byte {
	if n >= len(h.inHand) {
		return nil
	}
	return h.inHand[n]
}

// end returns once no helper reads the rings.
func (h *encodeHelpers) end() {
	if len(h.results) == 0 {
		return
	}
	for i := range h.shares {
		h.shares[i].done.Wait()
	}
	h.results, h.next, h.inHand = h.results[:0], 0, nil
}
