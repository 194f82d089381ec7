package hlc

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// Stamp is a clock value: Unix nanoseconds, with the low 16 bits used as a
// counter. Stamps compare as integers.
type Stamp uint64

const (
	counterMask = 1<<16 - 1
	textLen     = 16
)

var errSyntax = errors.New("a stamp is 16 hexadecimal digits")

// earliest returns the lowest stamp of a physical time. Times before 1970 count
// as 1970, since a negative one would wrap to the far future.
func earliest(unixNanos int64) Stamp {
	return Stamp(max(unixNanos, 0)) &^ counterMask
}

// Time returns the stamp without its counter.
func (s Stamp) Time() time.Time {
	const nanosPerSecond = Stamp(time.Second)
	s &^= counterMask
	return time.Unix(int64(s/nanosPerSecond), int64(s%nanosPerSecond))
}

// Append appends the stamp as 16 lowercase hex digits, the form of the Ring-Hlc
// header. These sort as the stamps do. It allocates only to grow dst.
func (s Stamp) Append(dst []byte) []byte {
	var raw [8]byte
	binary.BigEndian.PutUint64(raw[:], uint64(s))
	return hex.AppendEncode(dst, raw[:])
}

// String returns what [Stamp.Append] writes.
func (s Stamp) String() string {
	return string(s.Append(make([]byte, 0, textLen)))
}

// Parse reads exactly 16 hex digits, in either case, or returns an error. It
// does not allocate.
func Parse[Text string | []byte](text Text) (Stamp, error) {
	if len(text) != textLen {
		return 0, errSyntax
	}
	var raw [8]byte
	if _, err := hex.Decode(raw[:], []byte(text)); err != nil {
		return 0, errSyntax
	}
	return Stamp(binary.BigEndian.Uint64(raw[:])), nil
}

// Clock issues stamps. It is safe for concurrent use, takes no lock, and
// allocates only to report a refusal.
//
// Reading physical time costs more than the rest, so each method has a variant
// ending in At, for a caller that reads it once for many stamps.
type Clock struct {
	physical func() int64
	maxDrift time.Duration
	last     atomic.Uint64 // last >= every stamp issued or accepted so far
}

// New returns a clock that reads Unix nanoseconds from physical and refuses
// outside stamps that are more than maxDrift ahead of it. A nil physical stands
// for the system's clock.
func New(physical func() int64, maxDrift time.Duration) *Clock {
	if physical == nil {
		physical = func() int64 { return time.Now().UnixNano() }
	}
	return &Clock{physical: physical, maxDrift: max(maxDrift, 0)}
}

// Physical reads the physical clock, in Unix nanoseconds.
func (c *Clock) Physical() int64 { return c.physical() }

// Last returns the greatest stamp that the clock has issued, or zero. It issues none.
func (c *Clock) Last() Stamp { return Stamp(c.last.Load()) }

// Now stamps an event that has no stamped cause.
func (c *Clock) Now() Stamp { return c.NowAt(c.physical()) }

// NowAt is [Clock.Now] with the physical time given.
func (c *Clock) NowAt(unixNanos int64) Stamp { return c.FollowAt(unixNanos, 0) }

// Merge stamps the receipt of a message that was stamped elsewhere. If cause is
// beyond the drift bound, it returns an error and leaves the clock alone.
func (c *Clock) Merge(cause Stamp) (Stamp, error) { return c.MergeAt(c.physical(), cause) }

// MergeAt is [Clock.Merge] with the physical time given.
func (c *Clock) MergeAt(unixNanos int64, cause Stamp) (Stamp, error) {
	// Both terms are below 2^63, so the sum does not wrap.
	limit := Stamp(max(unixNanos, 0)) + Stamp(c.maxDrift)
	if cause&^counterMask > limit {
		return 0, &driftError{stamp: cause, physical: time.Unix(0, unixNanos), maxDrift: c.maxDrift}
	}
	return c.FollowAt(unixNanos, cause), nil
}

// Follow is [Clock.Merge] without the drift bound, for a cause that derives from
// stamps already accepted, such as a kernel's. Those must not be refused merely
// because physical time has stepped back since.
func (c *Clock) Follow(cause Stamp) Stamp { return c.FollowAt(c.physical(), cause) }

// FollowAt is [Clock.Follow] with the physical time given.
func (c *Clock) FollowAt(unixNanos int64, cause Stamp) Stamp {
	floor := max(earliest(unixNanos), cause+1)
	for {
		last := c.last.Load()
		next := max(Stamp(last)+1, floor)
		if c.last.CompareAndSwap(last, uint64(next)) {
			return next
		}
	}
}

// driftError reports a stamp too far ahead of physical time to be believed.
// Its text is made on demand, since a peer whose clock is fast causes one for every frame.
type driftError struct {
	stamp    Stamp
	physical time.Time
	maxDrift time.Duration
}

func (e *driftError) Error() string {
	const layout = "2006-01-02T15:04:05.000Z"
	return fmt.Sprintf("stamp %s reads %s, more than %s ahead of this node's clock (%s)",
		e.stamp, e.stamp.Time().UTC().Format(layout), e.maxDrift, e.physical.UTC().Format(layout))
}
