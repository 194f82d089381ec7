package durable

import (
	"math"
	"time"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/announce"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

const (
	// How long a request waits for its answer before it is repeated. A sender that is absent finds the first when it returns.
	tickRetry, watermarkRetry = time.Second, 5 * time.Second

	forever time.Duration = math.MaxInt64
)

// timeRequests decides when the demand of a partition's ingress causes a write to the log. It belongs to that goroutine.
// Its timing decides only which true entries are written, so a replay does not depend on it.
type timeRequests struct {
	timing *plan.Timing
	writer *tickWriter

	clock    request
	progress []request // by source; only those of streams are used
	senders  request
	latest   ring.Time // the timestamp of the last entry
}

func newTimeRequests(st *plan.Stage, writer *tickWriter) *timeRequests {
	r := &timeRequests{timing: &st.Timing, writer: writer, progress: make([]request, len(st.Timing.Sources))}
	r.reset()
	return r
}

// reset forgets what was asked, for a new executor.
func (r *timeRequests) reset() {
	grace := announce.Period(r.writer.stage.Partitions)
	r.clock, r.senders = request{retry: tickRetry}, request{retry: watermarkRetry, grace: grace}
	for i := range r.progress {
		r.progress[i] = request{retry: tickRetry, grace: grace}
	}
}

// noteEntry is called for each entry. A partition that always finds more never awaits any, so it also asks between two reads.
func (r *timeRequests) noteEntry(at ring.Time, demand *transport.Demand, lastOfRead bool) {
	if r.latest = at; lastOfRead && (r.timing.Sorts() || r.timing.Sends) {
		r.send(demand)
	}
}

// send makes the requests that are due, and returns how long it is until the next.
func (r *timeRequests) send(demand *transport.Demand) time.Duration {
	now, next := time.Now(), forever
	due := func(q *request, need ring.Time) bool {
		if need == transport.Never || need == transport.Unknown {
			return false
		}
		ahead := time.Duration(0)
		if need-1 > r.latest { // or else the server's clock is there, whatever this worker's says
			ahead = time.Duration(int64(need) - now.UnixNano())
		}
		isDue, wait := q.due(need, ahead, now)
		next = min(next, wait)
		return isDue
	}
	if due(&r.clock, demand.Clock) {
		lifecycle.Signal(r.writer.clockWanted)
	}
	ofSenders := transport.Never
	for i, need := range demand.Progress {
		switch source := r.timing.Sources[i]; {
		case source.Streamed() && due(&r.progress[i], need):
			lifecycle.Signal(r.writer.progressWanted[i])
		case source.Sender != nil && demand.Holding && !r.timing.Event:
			ofSenders = min(ofSenders, need)
		}
	}
	if ofSenders > r.senders.asked { // so the senders have met the last request
		r.senders.answered(transport.Never)
	}
	if due(&r.senders, ofSenders) {
		r.writer.requestWatermarks(ofSenders)
	}
	return next
}

// request times the requests for one kind of entry, of which one is outstanding at a time. It does no I/O.
type request struct {
	retry time.Duration
	// A need that keeps rising is being met by other entries. So one that follows another within grace waits that long.
	grace time.Duration

	need, asked                  ring.Time
	roseAt, graceEnds, notBefore time.Time
}

// due reports whether to ask now for a time that lies so far ahead of the clock, and says when to call again.
func (r *request) due(need ring.Time, ahead time.Duration, now time.Time) (bool, time.Duration) {
	if need > r.need {
		if r.graceEnds = now; now.Sub(r.roseAt) < r.grace {
			r.graceEnds = now.Add(r.grace)
		}
		r.roseAt = now
	}
	r.need = need
	if wait := max(ahead, r.graceEnds.Sub(now), r.notBefore.Sub(now)); wait > 0 {
		return false, wait
	}
	r.asked, r.notBefore = need, now.Add(r.retry)
	return true, r.retry
}

// answered ends the outstanding request. An answer falls short if the server's clock is behind, and the next request then waits for that.
func (r *request) answered(at ring.Time) {
	if r.notBefore = (time.Time{}); at < r.asked {
		r.notBefore = time.Now().Add(min(time.Duration(r.asked-at), watermarkRetry)) // an old entry is no answer, and the request may be lost
	}
}
