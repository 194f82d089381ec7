package streamreader

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
)

// recountInterval is the least time between two counts of what a stalled reader has left in its stream.
// Each costs the server a consumer.
const recountInterval = 2 * time.Second

// Gauge tells any goroutine how many messages the caller of a [Reader] has yet to handle. The zero value knows nothing.
type Gauge struct {
	Held   atomic.Int64 // the caller keeps here how many it has taken, and not yet handled
	reader atomic.Pointer[Reader]
}

// Watch sets the reader, or nil while there is none.
func (g *Gauge) Watch(r *Reader) { g.reader.Store(r) }

// Read adds up the messages that are held, that wait to be taken, and that are still in the stream.
// While the stream cannot be read, known is false and the count is only what has been received.
func (g *Gauge) Read() (count uint64, known bool) {
	count = uint64(max(g.Held.Load(), 0))
	r := g.reader.Load()
	if r == nil {
		return count, false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, m := range r.waiting {
		if m.Msg != nil {
			count++
		}
	}
	inStream, known := r.unfetched.load()
	return count + inStream, known
}

// recount is the result of asking the server what follows a consumer's position.
type recount struct {
	from, lastSeq, count uint64 // the first sequence that counts, and the stream's last at the time
	err                  error
}

// startRecount keeps the count true while no pull is open: otherwise only a delivery would tell how many follow it.
func (c *consumer) startRecount(ctx context.Context, done chan<- recount) {
	if time.Since(c.recountedAt) < recountInterval {
		return
	}
	c.recountedAt = time.Now()
	previous, from := c.recounted, c.next
	c.background.Go(func() {
		asking, cancel := context.WithTimeout(ctx, recountInterval)
		defer cancel()
		select {
		case done <- c.recount(asking, from, previous):
		case <-ctx.Done():
		}
	})
}

// recount is safe for any goroutine. It makes no consumer if neither the position nor the stream's end has moved.
func (f *fetcher) recount(ctx context.Context, from uint64, previous recount) recount {
	info, err := f.describe(ctx)
	if err != nil {
		return recount{from: from, err: err}
	}
	r := recount{from: from, lastSeq: info.State.LastSeq}
	switch {
	case from > r.lastSeq:
	case previous.err == nil && previous.from == from && previous.lastSeq == r.lastSeq:
		return previous
	default:
		r.count, r.err = Count(ctx, f.js, f.Stream, f.Filters, from)
	}
	return r
}

func (c *consumer) applyRecount(r recount) {
	switch c.recounted = r; {
	case r.from != c.next: // a delivery has told since
	case r.err != nil:
		c.reader.unfetched.forget()
	default:
		c.reader.unfetched.store(r.count)
	}
}

// Count asks the server once how many of a stream's messages match, from a sequence on.
func Count(ctx context.Context, js jetstream.JetStream, stream string, filters []string, from uint64) (uint64, error) {
	config := jetstream.ConsumerConfig{
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: from, FilterSubjects: filters,
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1,
	}
	if len(filters) == 1 { // in the request's subject, where a permission can name it
		config.FilterSubject, config.FilterSubjects = filters[0], nil
	}
	counter, err := js.CreateConsumer(ctx, stream, config)
	if err != nil {
		return 0, err
	}
	brief, cancel := context.WithTimeout(context.WithoutCancel(ctx), jsapi.FirstTimeout)
	defer cancel()
	_ = js.DeleteConsumer(brief, stream, counter.CachedInfo().Name) // or else the server does, by default after 5 s
	return counter.CachedInfo().NumPending, nil
}
