package ring

// This file is in the kernel language, and is translated together with any kernel that calls it.
// A kernel's digest does not cover it, so a change to its results needs a new rulesRevision in package plan.
// Stored state holds the fields by their names.

const (
	trailingEntries = 128 // a power of two, so that a mask bounds every index
	trailingSlices  = 100 // a span overlaps one slice more than this, so merging always frees entries
)

// Trailing holds the values of a trailing span of time, such as a card's payments of the last hour.
// It is 4 KiB of a key's state, and its zero value is empty.
//
// It is exact while a span has up to 128 values. With more, it merges the values that share a hundredth of
// the span, and they leave together with the latest of them. So a value can count up to 1% of the span too
// long, but never too short, and [TrailingSummary.Exact] says when one did.
type Trailing struct {
	head, length uint8 // entries is a circular queue, oldest first
	complete     Time  // no value of this time or later has left; 0 if none has
	entries      [trailingEntries]trailingEntry
}

// trailingEntry is one value, or several that were merged.
type trailingEntry struct {
	first, last Time
	count       int64
	sum         float64
}

// TrailingSummary describes the values of one span.
type TrailingSummary struct {
	Count     int64
	Sum, Mean float64 // both 0 if Count is
	Exact     bool    // the span's values were all counted, and no others
}

// Add records a value at the time now, and keeps it for span. A time before that of the previous value counts as that time.
func (t *Trailing) Add(now Time, span Duration, value float64) {
	if t.length > 0 {
		now = max(now, t.entries[t.index(t.length-1)].last)
	}
	for t.length > 0 && now.Sub(t.entries[t.index(0)].last) >= span {
		t.complete = t.entries[t.index(0)].last + 1
		t.head = t.index(1)
		t.length--
	}
	if t.length >= trailingEntries {
		t.merge(Time(max((span-1)/trailingSlices+1, 1)))
	}
	t.entries[t.index(t.length)] = trailingEntry{first: now, last: now, count: 1, sum: value}
	t.length++
}

// Last summarises the values that are less than span old at the time now. The span may be shorter than the one given to Add.
// It adds them up afresh, oldest first, since subtracting those that leave would keep their rounding errors.
func (t *Trailing) Last(now Time, span Duration) TrailingSummary {
	s := TrailingSummary{Exact: t.complete == 0 || now.Sub(t.complete-1) >= span}
	for i := range t.length {
		if e := &t.entries[t.index(i)]; now.Sub(e.last) < span {
			s.Count += e.count
			s.Sum += e.sum
			s.Exact = s.Exact && now.Sub(e.first) < span
		}
	}
	if s.Count > 0 {
		s.Mean = s.Sum / float64(s.Count)
	}
	return s
}

// merge joins the entries whose times lie in the same slice of time.
func (t *Trailing) merge(slice Time) {
	var kept uint8
	for i := range t.length {
		e, into := t.entries[t.index(i)], &t.entries[t.index(kept-1)]
		if kept > 0 && e.last/slice == into.last/slice {
			*into = trailingEntry{first: into.first, last: e.last, count: into.count + e.count, sum: into.sum + e.sum}
		} else {
			t.entries[t.index(kept)] = e
			kept++
		}
	}
	t.length = kept
}

// index returns where the queue's entry i lies.
func (t *Trailing) index(i uint8) uint8 { return (t.head + i) & (trailingEntries - 1) }
