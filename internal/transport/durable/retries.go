package durable

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
)

const (
	maxRetries   = 1 << 16     // that wait for their answers
	retryTimeout = time.Minute // after which one is answered with an error

	// The pause between two searches doubles from the first to the second.
	minSearchPause, maxSearchPause = 2 * time.Millisecond, 50 * time.Millisecond
	// concurrentSearches leaves the connection room for large replies that partitions wait for.
	concurrentSearches = 3

	// windowMargin is how long after the window a request and its answer are kept, for the retries that came at its end.
	windowMargin = 10 * time.Second
)

// retry is a request that the log has refused as a duplicate.
type retry struct {
	id, reply string
	seq       uint64 // of the first attempt
	maybeOwn  bool   // it was sent to the log twice, so it may be that first attempt, which a partition answers
	at        time.Time
}

// answerSearch looks for the answer to one request.
type answerSearch struct {
	id      string
	retries []retry
	after   uint64 // the answer lies after this sequence

	first  *string // the address of the first attempt; nil until that has been read
	answer *nats.Msg
	failed *deadletter.Failure
}

// retryFinder answers retries with the answers that are stored for their first attempts, and waits for those that are not yet.
// It reads only the log, so it does not matter which worker took or handled the first attempt, or whether that still runs.
type retryFinder struct {
	reader   *logReader
	answerer func() *answerer
	wake     chan struct{}
	searches map[uint64]*answerSearch // by the first attempt's sequence; it belongs to run

	mu      sync.Mutex
	arrived []retry
	waiting int // those and the retries of searches
}

func newRetryFinder(reader *logReader, answerer func() *answerer) *retryFinder {
	return &retryFinder{reader: reader, answerer: answerer, wake: make(chan struct{}, 1), searches: map[uint64]*answerSearch{}}
}

func (f *retryFinder) add(ctx context.Context, r retry) {
	r.at = time.Now()
	f.mu.Lock()
	room := f.waiting < maxRetries
	if room {
		f.arrived, f.waiting = append(f.arrived, r), f.waiting+1
	}
	f.mu.Unlock()
	if lifecycle.Signal(f.wake); !room {
		f.answerer().sendError(ctx, r.reply, notAnswered("too many retries wait"))
	}
}

func notAnswered(why string) *deadletter.Failure {
	return unavailable("the request is stored, but has no answer yet, and " + why + "; send it again with the same Nats-Msg-Id")
}

// run returns when ctx has ended, and every retry has an answer.
func (f *retryFinder) run(ctx context.Context) {
	for pause := minSearchPause; ctx.Err() == nil; {
		var again <-chan time.Time
		if len(f.searches) > 0 {
			again = time.After(pause)
		}
		select {
		case <-f.wake:
			pause = minSearchPause
		case <-again:
			pause = min(2*pause, maxSearchPause)
		case <-ctx.Done():
		}
		f.searchAll(ctx)
	}
	// The worker's partitions have stopped, and may have stored more answers since the last search.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), jsapi.FirstTimeout)
	defer cancel()
	f.searchAll(ctx)
	for _, s := range f.searches {
		s.failed = notAnswered("this worker is stopping")
		f.finish(ctx, s)
	}
}

// searchAll looks once for each answer. While no answer is being stored, that costs one request for them all.
func (f *retryFinder) searchAll(ctx context.Context) {
	f.mu.Lock()
	arrived := f.arrived
	f.arrived = nil
	f.mu.Unlock()
	for _, r := range arrived {
		if f.searches[r.seq] == nil {
			f.searches[r.seq] = &answerSearch{id: r.id, after: r.seq}
		}
		f.searches[r.seq].retries = append(f.searches[r.seq].retries, r)
	}
	if len(f.searches) == 0 {
		return
	}
	_, latest, err := f.reader.last(ctx, names.Answer(f.reader.pipeline, "*"), false)
	var searching errgroup.Group
	searching.SetLimit(concurrentSearches)
	for seq, s := range f.searches {
		if err == nil && (s.first == nil || s.after < latest) {
			searching.Go(func() error { return f.search(ctx, seq, s, latest) })
		}
	}
	if err == nil {
		err = searching.Wait()
	}
	if err != nil && ctx.Err() == nil {
		f.reader.api.warnings.Warn("cannot look for the answer to a retry", "cause", err)
	}
	maps.DeleteFunc(f.searches, func(_ uint64, s *answerSearch) bool {
		f.expire(ctx, s)
		return len(s.retries) == 0
	})
}

// search reads the first attempt, once, and then the answers that share a subject with the one that is wanted.
func (f *retryFinder) search(ctx context.Context, seq uint64, s *answerSearch, latest uint64) error {
	if s.first == nil {
		m, err := f.reader.lookUp(ctx, jsapi.Query{From: seq}, true)
		if err != nil {
			return err
		}
		if s.first = new(headersOf(m).Get(headerReplyTo)); *s.first == "" {
			s.failed = &deadletter.Failure{Code: "duplicate", Status: "409",
				Cause: "a message with this Nats-Msg-Id is stored already, but no answer is: it had no reply subject, or has been removed"}
		}
	}
	for s.failed == nil && s.answer == nil && s.after < latest {
		m, err := f.reader.next(ctx, answerSubject(f.reader.pipeline, s.id), s.after)
		if err != nil {
			return err
		}
		if s.after = latest; m == nil {
			break
		}
		if h := headersOf(m); h.Get(headerRequestID) == s.id {
			maps.DeleteFunc(h, func(name string, _ []string) bool {
				return name == headerRequestID || strings.HasPrefix(name, "Nats-Batch-")
			})
			s.answer = &nats.Msg{Header: h, Data: m.Data}
		}
		s.after = m.Sequence
	}
	if s.failed != nil || s.answer != nil {
		f.finish(ctx, s)
	}
	return nil
}

// headersOf returns nil for a message that is missing, or has no headers that can be read.
func headersOf(m *jsapi.StoredMessage) nats.Header {
	if m == nil || len(m.Header) == 0 {
		return nil
	}
	h, _ := nats.DecodeHeadersMsg(m.Header)
	return h
}

// finish answers all the retries of a search that has an answer, or has failed.
func (f *retryFinder) finish(ctx context.Context, s *answerSearch) {
	f.remove(s, len(s.retries), func(reply string) {
		if s.answer == nil {
			f.answerer().sendError(ctx, reply, s.failed)
			return
		}
		s.answer.Subject = reply
		_ = f.answerer().send(ctx, s.answer) // the worker is ending
	})
}

func (f *retryFinder) expire(ctx context.Context, s *answerSearch) {
	for len(s.retries) > 0 && time.Since(s.retries[0].at) > retryTimeout {
		f.remove(s, 1, func(reply string) {
			f.answerer().sendError(ctx, reply, notAnswered("this retry has waited for a minute"))
		})
	}
}

// remove takes out a search's oldest retries. It calls answer for each, but for the first attempt itself.
func (f *retryFinder) remove(s *answerSearch, count int, answer func(reply string)) {
	for _, r := range s.retries[:count] {
		if !r.maybeOwn || s.first == nil || *s.first != addressOf(r.reply, r.id) {
			answer(r.reply)
		}
	}
	s.retries = slices.Delete(s.retries, 0, count)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.waiting -= count
}
