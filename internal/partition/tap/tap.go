// Package tap shows the records of a topic as lines of JSON, for `worker ctl tap` and for tests.
//
// A [Tap] is one observer's buffer, and a [Set] is all those of a worker. Each partition's [Reader] fills them
// from the executor's rings, on the egress's goroutine. It never waits for an observer: a full tap counts what it
// misses, and then costs no encoding. A partition with no tap has no reader.
package tap

import (
	"bytes"
	"slices"
	"sync"
	"sync/atomic"
)

// Tap holds the lines that its observer has yet to take. Any goroutine may use it.
type Tap struct {
	Topic string
	Key   *string // nil for all keys

	// Zero is no bound, for either.
	MaxBytes     int // it holds this, and at most one more line for each partition
	MaxLineBytes int // a longer line has an error in place of its payload

	ended, full atomic.Bool
	dropped     atomic.Uint64

	mu    sync.Mutex
	lines bytes.Buffer
	// discarded is the bytes of payloads that were too long to show. They use up room as if they waited among the lines,
	// so that a tap never encodes more than its observer could take.
	discarded int
}

// wants reports whether the tap is for a record and has room for it. It counts one for which it has none.
func (t *Tap) wants(key []byte) bool {
	if t.Key != nil && *t.Key != string(key) {
		return false
	}
	full := t.full.Load()
	if full {
		t.dropped.Add(1)
	}
	return !full
}

func (t *Tap) add(line []byte, discarded int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lines.Write(line)
	t.discarded += discarded
	if t.isFull() {
		t.full.Store(true)
	}
}

func (t *Tap) isFull() bool { return t.MaxBytes > 0 && t.lines.Len()+t.discarded >= t.MaxBytes }

// Take removes the oldest lines, as many whole ones as fit in some bytes.
func (t *Tap) Take(most int) []byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	held := t.lines.Bytes()
	lines := bytes.Clone(t.lines.Next(bytes.LastIndexByte(held[:min(most, len(held))], '\n') + 1))
	t.discarded -= min(t.discarded, most-len(lines))
	t.full.Store(t.isFull())
	return lines
}

// Held returns how many lines wait.
func (t *Tap) Held() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return bytes.Count(t.lines.Bytes(), []byte{'\n'})
}

// Dropped returns how many records the tap has had no room for.
func (t *Tap) Dropped() uint64 { return t.dropped.Load() }

// Set is the taps of a worker. The zero value is empty, and so is nil.
type Set struct {
	mu   sync.Mutex
	taps []*Tap
}

// Add lets the partitions that start from now on fill a tap. Those that run must be told.
func (s *Set) Add(t *Tap) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taps = append(s.taps, t)
}

// Remove ends a tap. Each reader notices that with its next records.
func (s *Set) Remove(t *Tap) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taps = slices.DeleteFunc(s.taps, func(other *Tap) bool { return other == t })
	t.ended.Store(true)
}

func (s *Set) all() []*Tap {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.taps)
}
