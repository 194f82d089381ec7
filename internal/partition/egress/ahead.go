package egress

import (
	"sync"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/partition/inflight"
	"github.com/ringbus/ringbus/internal/partition/stats"
	"github.com/ringbus/ringbus/internal/record/codec"
)

// aheadEncoder divides the results of one Outlet.Take into chunks, and encodes all but the first on spare cores.
type aheadEncoder struct {
	inflight.Parallelism
	table  *inflight.Table
	stats  *stats.Live
	routes [][]route   // the egress's
	jobs   []encodeJob // by chunk

	results   []earlyResult // empty unless this Take is divided
	next      int           // the first that the egress has not had
	chunkSize int
	inHand    [][]byte // the payloads of the last that it has had

	// What the last Take came to, which is the guess for the next.
	encodedBytes, takenOrigins int
}

type earlyResult struct {
	executor.Result
	origin  uint32
	linked  bool     // its kept fields are still packed
	encoded [][]byte // for the routes of its ring; missing or empty where that is left to the egress
}

type encodeJob struct {
	done     sync.WaitGroup
	encoders [][]*codec.Encoder // indexed like routes
	bytes    []byte
	encoded  [][]byte
}

func newAheadEncoder(opts Options, routes [][]route) aheadEncoder {
	jobs := make([]encodeJob, 1+opts.Parallelism.Goroutines)
	for i := 1; i < len(jobs); i++ {
		jobs[i].encoders = make([][]*codec.Encoder, len(routes))
		for ring := range routes {
			for _, to := range routes[ring] {
				jobs[i].encoders[ring] = append(jobs[i].encoders[ring], to.codec.NewEncoder())
			}
		}
	}
	return aheadEncoder{Parallelism: opts.Parallelism, table: opts.Table, stats: opts.Stats, routes: routes, jobs: jobs, takenOrigins: 1}
}

// begin starts on the results of some origins, if they are likely to repay it. Call end before they are released.
func (a *aheadEncoder) begin(outlet *executor.Outlet, from, to uint32) {
	count := int(to - from)
	chunks := min(a.encodedBytes/a.takenOrigins*count/max(a.LeastBytes, 1), len(a.jobs))
	if a.encodedBytes, a.takenOrigins = 0, max(count, 1); chunks < 2 {
		return
	}
	for origin := from; origin != to; origin++ {
		for r := outlet.Next(origin); r != nil; r = outlet.Next(origin) {
			if r.Fault != nil {
				r.Fault = new(*r.Fault) // the outlet reuses its own
			}
			a.results = append(a.results, earlyResult{Result: *r, origin: origin, linked: a.table.At(origin).Linked != nil})
		}
	}
	a.chunkSize = (len(a.results) + chunks - 1) / chunks
	for i := 1; i*a.chunkSize < len(a.results); i++ {
		job, results := &a.jobs[i], a.results[i*a.chunkSize:min((i+1)*a.chunkSize, len(a.results))]
		job.done.Go(func() { a.encode(job, results) })
	}
}

func (a *aheadEncoder) encode(j *encodeJob, results []earlyResult) {
	j.bytes, j.encoded = j.bytes[:0], j.encoded[:0]
	for i := 0; i < len(results) && len(j.bytes) < a.MostBytes; i++ {
		r := &results[i]
		if r.Fault != nil {
			continue
		}
		first := len(j.encoded)
		for n, encoder := range j.encoders[r.Ring] {
			start := len(j.bytes)
			if !r.linked || !a.routes[r.Ring][n].Keeps {
				j.bytes, _ = encoder.Append(j.bytes, r.Record, a.table.Kept(r.origin)) // the egress meets a refusal again
			}
			j.encoded = append(j.encoded, j.bytes[start:])
		}
		r.encoded = j.encoded[first:]
	}
	a.stats.EncodedAhead.Add(uint64(len(j.bytes)))
}

// nextResult returns the next result of the origin in hand, or nil.
func (e *Egress) nextResult() *executor.Result {
	a := &e.ahead
	if len(a.results) == 0 {
		return e.Outlet.Next(e.next)
	}
	if a.next == len(a.results) || a.results[a.next].origin != e.next {
		return nil
	}
	if a.next%a.chunkSize == 0 {
		a.jobs[a.next/a.chunkSize].done.Wait()
	}
	r := &a.results[a.next]
	a.next++
	a.inHand = r.encoded
	return &r.Result
}

// encodedFor returns the last result as a job has encoded it for its ring's nth route, or else nothing.
func (a *aheadEncoder) encodedFor(n int) []byte {
	if n >= len(a.inHand) {
		return nil
	}
	return a.inHand[n]
}

// end returns once no job reads the rings.
func (a *aheadEncoder) end() {
	if len(a.results) == 0 {
		return
	}
	for i := range a.jobs {
		a.jobs[i].done.Wait()
	}
	a.results, a.next, a.inHand = a.results[:0], 0, nil
}
