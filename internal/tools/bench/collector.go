package bench

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"
	"time"
)

const chunkBytes = 4 << 20 // more than any result

// spareChunks outlast a turn, since first touching memory costs about as much as a batch's results.
var spareChunks = make(chan []byte, 128)

func newChunk() []byte {
	select {
	case chunk := <-spareChunks:
		return chunk[:0]
	default:
		return make([]byte, 0, chunkBytes)
	}
}

func recycleChunk(chunk []byte) {
	select {
	case spareChunks <- chunk:
	default:
	}
}

// collector keeps results to be checked once the clock has stopped. That costs the same
// whatever they say, and gives the garbage collector nothing to follow.
type collector struct {
	count    func(payload []byte) int // of the records in a result
	records  atomic.Int64
	awaited  atomic.Int64
	progress chan struct{}

	mu       sync.Mutex
	chunks   [][]byte    // of subjects and payloads, each after its length
	arrivals []time.Time // of as many messages as it has room for
}

func countJSON(payload []byte) int { return bytes.Count(payload, []byte("{")) }

func (c *collector) add(subject string, payload []byte) {
	c.mu.Lock()
	if len(c.arrivals) < cap(c.arrivals) {
		c.arrivals = append(c.arrivals, time.Now())
	}
	if n := len(c.chunks); n == 0 || len(c.chunks[n-1])+8+len(subject)+len(payload) > chunkBytes {
		c.chunks = append(c.chunks, newChunk())
	}
	chunk := &c.chunks[len(c.chunks)-1]
	*chunk = append(binary.LittleEndian.AppendUint32(*chunk, uint32(len(subject))), subject...)
	*chunk = append(binary.LittleEndian.AppendUint32(*chunk, uint32(len(payload))), payload...)
	c.mu.Unlock()

	records := int64(c.count(payload))
	if total, awaited := c.records.Add(records), c.awaited.Load(); total-records < awaited && awaited <= total {
		select {
		case c.progress <- struct{}{}:
		default:
		}
	}
}

// await returns once so many records have come back.
func (c *collector) await(ctx context.Context, records int) error {
	c.awaited.Store(int64(records))
	for {
		got := c.records.Load()
		if got >= int64(records) {
			return context.Cause(ctx)
		}
		select {
		case <-c.progress:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(stallTimeout):
			if c.records.Load() == got {
				return fmt.Errorf("the worker stalled after %d results, with %d awaited", got, records)
			}
		}
	}
}

// take yields the subjects and payloads that are kept, and forgets them.
func (c *collector) take() iter.Seq2[[]byte, []byte] {
	c.mu.Lock()
	defer c.mu.Unlock()
	chunks := c.chunks
	c.chunks = nil
	return func(yield func(subject, payload []byte) bool) {
		for _, chunk := range chunks {
			rest := chunk
			next := func() (field []byte) {
				end := 4 + binary.LittleEndian.Uint32(rest)
				field, rest = rest[4:end], rest[end:]
				return field
			}
			for len(rest) > 0 {
				if !yield(next(), next()) {
					return
				}
			}
			recycleChunk(chunk)
		}
	}
}

// recordArrivals makes the collector keep the arrival times of the next count messages.
func (c *collector) recordArrivals(count int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.arrivals = make([]time.Time, 0, count)
}

func (c *collector) times() []time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.arrivals
}
