package codec

import (
	"math"
	"math/bits"
	"time"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// The times, in nanoseconds, that a number may give if its topic declares no unit: from 2000 to 2100.
// In each unit they span a factor of less than five, so the number's size tells which unit it has.
const earliestGuess, latestGuess = 946_684_800e9, 4_102_444_800e9

// zeroSeconds is Go's zero time, the start of the year 1, in seconds before 1970.
const zeroSeconds = 62_135_596_800

// goZeroTimes has the magnitudes of the negative numbers that Go makes of its zero time. UnixNano overflows.
var goZeroTimes = map[uint64]time.Duration{
	zeroSeconds: time.Second, zeroSeconds * 1e3: time.Millisecond, zeroSeconds * 1e6: time.Microsecond, 6_795_364_578_871_345_152: time.Nanosecond,
}

var earliest, latest = time.Unix(0, math.MinInt64), time.Unix(0, math.MaxInt64)

// timeIn returns the Time that starts at src[0].
func timeIn(src []byte) time.Time { return time.Unix(0, int64(le.Uint64(src))).UTC() }

func timeOverflow(text []byte) *Error {
	return refuse(OutOfRange, "%s is outside the times that fit, from September 1677 to April 2262", excerpt(text))
}

// unitOf returns the unit of a number of this magnitude.
func (f *TimeFormat) unitOf(v uint64) time.Duration {
	switch {
	case f.unit != 0:
		return f.unit
	case v < 1e11:
		return time.Second
	case v < 1e14:
		return time.Millisecond
	case v < 1e17:
		return time.Microsecond
	}
	return time.Nanosecond
}

// putNanos stores the time that a number gave, and reports whether the number may give that time.
func (f *TimeFormat) putNanos(dst []byte, nanos uint64, negative bool) bool {
	if f.unit != 0 {
		return setInteger(dst, schema.Scalar(schema.Time), nanos, negative) == nil
	}
	le.PutUint64(dst, nanos)
	return !negative && nanos >= earliestGuess && nanos <= latestGuess
}

// setUnix stores the time that a whole number gives.
func (d *Decoder) setUnix(dst []byte, t *target, v uint64, negative bool) *Error {
	f := &d.in.times
	if negative {
		if unit := goZeroTimes[v]; unit != 0 && (f.unit == 0 || f.unit == unit) {
			d.readsOtherwise = true
			return d.setZeroTime(dst, t)
		}
	}
	if f.digitsAreText() {
		d.scratch = appendInteger(d.scratch[:0], v, negative)
		return d.setDigitsTime(dst, t, d.scratch)
	}
	if over, nanos := bits.Mul64(v, uint64(f.unitOf(v))); over != 0 || !f.putNanos(dst, nanos, negative) {
		return d.refuseUnix(appendInteger(nil, v, negative))
	}
	return nil
}

// setUnixText stores the time that a number in JSON's grammar gives, dropping what is finer than a nanosecond.
func (d *Decoder) setUnixText(dst []byte, t *target, negative bool, text []byte) *Error {
	f := &d.in.times
	v, fits, whole := scaled(text, 0)
	switch unit := f.unitOf(v); {
	case fits && whole:
		return d.setUnix(dst, t, v, negative)
	case f.digitsAreText():
		return d.setDigitsTime(dst, t, text)
	case unit == day: // 864 × 10^11 nanoseconds, taken from three more places so that none is lost
		v, fits, _ = scaled(text, 14)
		high, low := bits.Mul64(v, 864)
		v, _ = bits.Div64(high, low, 1000)
	default:
		v, fits, _ = scaled(text, powerOfTen(unit))
	}
	if !fits || !f.putNanos(dst, v, negative) {
		return d.refuseUnix(text)
	}
	return nil
}

func powerOfTen(unit time.Duration) (power int) {
	for ; unit > 1; unit /= 1000 {
		power += 3
	}
	return power
}

func (d *Decoder) refuseUnix(text []byte) *Error {
	if d.in.times.unit != 0 {
		return timeOverflow(text)
	}
	d.readsOtherwise = true
	return refuse(OutOfRange, "%s is no Unix time from 2000 to 2100; declare the unit in time_format, or the layout if its digits spell a date", excerpt(text))
}

// setDigitsTime stores a number that spells a time in the topic's layout.
func (d *Decoder) setDigitsTime(dst []byte, t *target, text []byte) *Error {
	if c, ok := d.in.times.layout.parse(text); ok {
		return d.setClockTime(dst, t, c, text)
	}
	return d.notATime(t, text)
}

// setTimeText stores a time that came as a string. It reports false if the string may yet be a number of units.
func (d *Decoder) setTimeText(dst []byte, t *target, text []byte) (done bool, err *Error) {
	layout := d.in.times.layout
	if layout != nil {
		if c, ok := layout.parse(text); ok {
			return true, d.setClockTime(dst, t, c, text)
		}
	}
	const surelyFits = 9e9 // seconds
	switch c, ok := parseTime(text); {
	case !ok:
	case c.zoned && !c.noSeconds && -surelyFits < c.seconds && c.seconds < surelyFits: // a short cut for plain RFC 3339
		le.PutUint64(dst, uint64((c.seconds-int64(c.offset))*1e9+int64(c.nanos)))
		return true, nil
	case layout == nil || c.zoned: // a layout may order day and month otherwise, so beside one only RFC 3339 is beyond doubt
		return true, d.setClockTime(dst, t, c, text)
	}
	if layout != nil && layout.numeric {
		return true, d.notATime(t, text)
	}
	return false, nil
}

func (d *Decoder) notATime(t *target, text []byte) *Error {
	if layout := d.in.times.layout; layout != nil {
		return refuseField(WrongType, "is %s, but must be a time in the layout %q", excerpt(text), layout.text)
	}
	return refuseField(WrongType, "is %s, but must be %s, unless time_format declares a layout", excerpt(text), t.wanted())
}

func (d *Decoder) setClockTime(dst []byte, t *target, c clockTime, text []byte) *Error {
	zone := d.in.times.zone
	switch {
	case c.seconds == -zeroSeconds && c.nanos == 0: // in whatever zone, as .NET writes its own
		return d.setZeroTime(dst, t)
	case c.zoned:
		d.readsOtherwise = d.readsOtherwise || c.noSeconds
		return d.setTime(dst, t, time.Unix(c.seconds-int64(c.offset), int64(c.nanos)))
	case zone == nil:
		d.readsOtherwise = d.readsOtherwise || !c.dateOnly && !c.noSeconds
		return refuse(WrongType, "%s has no zone; declare the sender's zone in time_format, as in {zone: UTC}", excerpt(text))
	}
	switch when, times := c.in(zone); times {
	case 0:
		return refuse(OutOfRange, "%s does not exist in %s, whose clocks skip that hour; send times with their offsets", excerpt(text), zone)
	case 1:
		return d.setTime(dst, t, when)
	}
	return refuse(OutOfRange, "%s is ambiguous in %s, whose clocks repeat that hour; send times with their offsets", excerpt(text), zone)
}

func (d *Decoder) setTime(dst []byte, t *target, when time.Time) *Error {
	if when.Before(earliest) || when.After(latest) {
		if when.IsZero() {
			return d.setZeroTime(dst, t)
		}
		return timeOverflow(when.UTC().AppendFormat(nil, time.RFC3339Nano))
	}
	le.PutUint64(dst, uint64(when.UnixNano()))
	return nil
}

// setZeroTime treats Go's zero time like an absent field, since omitempty does not leave it out.
func (d *Decoder) setZeroTime(dst []byte, t *target) *Error {
	if t.required {
		return refuseField(MissingField, "is Go's zero time, but a value is required")
	}
	d.readsOtherwise = true
	base := len(d.slots[t.slot]) - len(dst) - t.offset // undoes [Decoder.place]
	return d.absent(t, base, "")
}

// TimeParser reads times from text that is no payload, such as the cells of a CSV file. It serves one goroutine.
type TimeParser struct{ d Decoder }

// NewParser returns a parser that takes what a payload's string may hold.
func (f TimeFormat) NewParser() *TimeParser { return &TimeParser{Decoder{in: &Input{times: f}}} }

// Parse stores a time in dst. For Go's zero time it fails with [MissingField], and leaves dst as it was.
func (p *TimeParser) Parse(dst []byte, text string) *Error {
	return p.d.setString(dst, &requiredTime, []byte(text))
}
