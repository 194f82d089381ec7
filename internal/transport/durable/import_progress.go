package durable

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/streamreader"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

const (
	minPoll, maxPoll = 2 * time.Millisecond, 250 * time.Millisecond

	// countPeriod is the least time between two counts of a topic's uncopied messages. Each costs the server a consumer.
	countPeriod = 50 * time.Millisecond
)

// importProgress finds out up to which time users' streams have been copied into the log, whichever worker copies them.
// A worker's partitions share one, and so its requests.
type importProgress struct {
	imports *imports
	byTopic map[string]*topicProgress
}

type topicProgress struct {
	mu                 *semaphore.Weighted // a lock whose wait ends with a context
	at                 ring.Time           // by the clock of the stream's server
	askedAt, countedAt time.Time           // by this worker's
}

func newImportProgress(s *imports) *importProgress {
	p := &importProgress{imports: s, byTopic: map[string]*topicProgress{}}
	for in := range s.all {
		p.byTopic[in.Topic] = &topicProgress{mu: semaphore.NewWeighted(1)}
	}
	return p
}

// await returns about the time of the call, by the stream's clock, once the log has all of an input that was stored before then.
func (p *importProgress) await(ctx context.Context, in *plan.Input) (ring.Time, error) {
	s, t, called := p.imports, p.byTopic[in.Topic], time.Now()
	if err := t.mu.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer t.mu.Release(1)
	if t.askedAt.After(called) {
		return t.at, nil
	}
	askedAt := time.Now()
	info, err := streamreader.DescribeEnd(ctx, s.Bus, in.Stream, s.Log)
	var previous, counted uint64 // import commits, by their sequences
	for poll := minPoll; err == nil; poll, err = min(2*poll, maxPoll), jsapi.Sleep(ctx, poll) {
		c, err := s.reader.importCommit(ctx, in.Topic, true)
		if err != nil {
			return 0, err
		}
		same := c.Position.Created.Equal(info.Created)
		copied := same && c.Position.Seq >= info.State.LastSeq
		// An importer is slow to store a position that only passes over other subjects, so ask whether it has anything to copy.
		if same && !copied && c.seq == previous && c.seq != counted && time.Since(t.countedAt) > countPeriod {
			counted, t.countedAt = c.seq, time.Now()
			left, err := jsapi.Do(ctx, s.reader.api.retry, func(ctx context.Context) (uint64, error) {
				return streamreader.Count(ctx, s.reader.api.JetStream, in.Stream, []string{in.Subject.Filter()}, c.Position.Seq+1)
			})
			copied = err == nil && left == 0
		}
		if previous = c.seq; copied {
			t.askedAt, t.at = askedAt, ring.Time(info.TimeStamp.UnixNano())
			return t.at, nil
		}
	}
	return 0, err
}
