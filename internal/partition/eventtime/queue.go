package eventtime

import (
	"slices"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Position is a record's place in the order.
type Position struct {
	Time    ring.Time
	Arrival ring.Time // orders equal times; a result has that of its cause
	Stage   uint8     // orders equal arrivals: 0 for an input, and else 1 more than the sending stage's number
}

type entry[T any] struct {
	time, arrival ring.Time
	order         uint64 // Position.Stage, and below it a count of pushes
	value         T
}

func (e *entry[T]) position() Position { return Position{e.time, e.arrival, uint8(e.order >> 56)} }

func (e *entry[T]) before(other *entry[T]) bool {
	if e.time != other.time {
		return e.time < other.time
	}
	return e.arrival < other.arrival || e.arrival == other.arrival && e.order < other.order
}

// queue is a priority queue for input that is mostly in order. Each input and link appends to
// a sorted run of its own, in constant time. Only an entry that is out of order goes in the heap.
type queue[T any] struct {
	runs   []fifo[entry[T]]
	heap   []entry[T]
	pushes uint64
	len    int

	first    *entry[T] // nil if it must be found again
	firstRun int       // -1 for the heap
}

func (q *queue[T]) push(run int, at Position, value T) {
	q.pushes++
	e := entry[T]{at.Time, at.Arrival, uint64(at.Stage)<<56 | q.pushes, value}
	q.len, q.first = q.len+1, nil
	for len(q.runs) <= run {
		q.runs = append(q.runs, fifo[entry[T]]{})
	}
	if r := &q.runs[run]; r.len() == 0 || r.items[len(r.items)-1].before(&e) {
		r.items = append(r.items, e)
		return
	}
	i := len(q.heap)
	for q.heap = append(q.heap, e); i > 0 && e.before(&q.heap[(i-1)/2]); i = (i - 1) / 2 {
		q.heap[i] = q.heap[(i-1)/2]
	}
	q.heap[i] = e
}

// peek returns the earliest entry, or nil. It is valid until the next push or pop.
func (q *queue[T]) peek() *entry[T] {
	if q.first != nil {
		return q.first
	}
	if len(q.heap) > 0 {
		q.first, q.firstRun = &q.heap[0], -1
	}
	for i := range q.runs {
		if r := &q.runs[i]; r.len() > 0 && (q.first == nil || r.first().before(q.first)) {
			q.first, q.firstRun = r.first(), i
		}
	}
	return q.first
}

// pop removes the entry that peek has just returned.
func (q *queue[T]) pop() {
	if q.len, q.first = q.len-1, nil; q.firstRun >= 0 {
		q.runs[q.firstRun].pop()
		return
	}
	n := len(q.heap) - 1
	last, i := q.heap[n], 0
	for child := 1; child < n; i, child = child, 2*child+1 {
		if child+1 < n && q.heap[child+1].before(&q.heap[child]) {
			child++
		}
		if !q.heap[child].before(&last) {
			break
		}
		q.heap[i] = q.heap[child]
	}
	q.heap[i], q.heap[n] = last, entry[T]{}
	q.heap = q.heap[:n]
}

// sorted returns a copy of all entries, in order.
func (q *queue[T]) sorted() []entry[T] {
	all := append(make([]entry[T], 0, q.len), q.heap...)
	for _, r := range q.runs {
		all = append(all, r.items[r.head:]...)
	}
	slices.SortFunc(all, func(x, y entry[T]) int {
		if x.before(&y) {
			return -1
		}
		return 1
	})
	return all
}

// fifo is a queue that allocates only to grow.
type fifo[T any] struct {
	items []T // those from head on are queued
	head  int
}

func (q *fifo[T]) len() int  { return len(q.items) - q.head }
func (q *fifo[T]) first() *T { return &q.items[q.head] }

func (q *fifo[T]) pop() {
	var zero T
	q.items[q.head] = zero
	if q.head++; q.head > len(q.items)/2 { // moves no more than were taken since the last time
		q.items, q.head = slices.Delete(q.items, 0, q.head), 0
	}
}
