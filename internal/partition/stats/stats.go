// Package stats holds what a partition counts and measures. Its ingress and egress write a [Live],
// which outlasts each executor, and any goroutine may read from that.
package stats

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
)

const (
	RecentLetters = 20  // how many dead letters an Observation shows
	LetterBytes   = 512 // how much of each one's payload
)

// Counters are totals since the start. A message that is refused or dropped whole counts as one record.
type Counters struct {
	In      uint64 `json:"in"`      // records read from subjects, good or bad; only one partition counts each
	Out     uint64 `json:"out"`     // records published on subjects
	Dead    uint64 `json:"dead"`    // records that became dead letters
	Dropped uint64 `json:"dropped"` // records turned away unread, lost between stages, or abandoned when a run is cut short

	Received, Sent uint64 `json:"-"` // records that came from, and went to, stages
}

// Observation is what else an operator may want to know of a partition. Totals are since its start.
type Observation struct {
	// Latency is from a record's arrival in the pipeline until its results are handed to NATS.
	// Records that leave together all count as the oldest of them. It leaves out a replay.
	Latency    Histogram
	MergeWait  time.Duration  // in which frames waited for their possible causes
	Queued     uint64         // messages that wait in the worker
	Lag        uint64         // entries of a durable pipeline's log, or messages of users' streams, that are unread
	LagUnknown bool           // a stream cannot be read at present, so Lag may be too low
	Restarts   uint64         // of the executor
	Letters    []DeadLetter   // the latest, oldest first
	Executor   executor.Stats // since the last restart
	Time       *Time          // nil unless the stage sorts by time
}

// LatencyBounds are the upper bounds of a [Histogram]'s buckets, from 25 µs to 13 s.
var LatencyBounds = func() (bounds [20]time.Duration) {
	for i := range bounds {
		bounds[i] = 25 * time.Microsecond << i
	}
	return bounds
}()

// Histogram counts records by how long they took. Its last bucket has no bound.
type Histogram struct {
	Counts [len(LatencyBounds) + 1]uint64
	Sum    time.Duration
}

// DeadLetter is the start of one that was published. Unless the worker shows payloads, it has none, and its reason is redacted.
type DeadLetter struct {
	At              time.Time
	Reason, Subject string
	Payload         []byte // at most LetterBytes
	Bytes           int    // of the whole
}

// Live is a running partition's counts.
type Live struct {
	In, Out, Dead, Dropped, Received, Sent, Restarts atomic.Uint64
	DecodedAhead, EncodedAhead                       atomic.Uint64 // bytes, on spare cores

	Time atomic.Pointer[func() *Time] // reads the present ingress's; nil unless the stage sorts by time

	latency    [len(LatencyBounds) + 1]atomic.Uint64
	latencySum atomic.Int64

	mu      sync.Mutex
	letters []DeadLetter
}

// Move adds what one goroutine has counted by itself to a total, so that a record costs no atomic operation.
func Move(total *atomic.Uint64, own *uint64) {
	if *own > 0 {
		total.Add(*own)
		*own = 0
	}
}

// NoteLatency counts some records that took equally long.
func (l *Live) NoteLatency(took time.Duration, records uint64) {
	bucket, _ := slices.BinarySearch(LatencyBounds[:], took)
	l.latency[bucket].Add(records)
	l.latencySum.Add(int64(max(took, 0)) * int64(records))
}

// NoteLetter remembers the start of a dead letter.
func (l *Live) NoteLetter(reason, subject string, payload []byte) {
	letter := DeadLetter{time.Now(), reason, subject, slices.Clone(payload[:min(len(payload), LetterBytes)]), len(payload)}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.letters = append(l.letters[max(len(l.letters)-RecentLetters+1, 0):], letter)
}

// Counters reads what left before what came in, so that a reader never sees results without their records.
func (l *Live) Counters() Counters {
	return Counters{Out: l.Out.Load(), Sent: l.Sent.Load(), Dead: l.Dead.Load(), Dropped: l.Dropped.Load(), In: l.In.Load(), Received: l.Received.Load()}
}

// Observe leaves the source's and the executor's fields to the caller.
func (l *Live) Observe() Observation {
	o := Observation{Restarts: l.Restarts.Load(), Latency: Histogram{Sum: time.Duration(l.latencySum.Load())}}
	if read := l.Time.Load(); read != nil {
		o.Time = (*read)()
	}
	for i := range l.latency {
		o.Latency.Counts[i] = l.latency[i].Load()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	o.Letters = slices.Clone(l.letters)
	return o
}
