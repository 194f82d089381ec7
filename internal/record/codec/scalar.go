package codec

import (
	"bytes"
	"math"
	"math/bits"
	"strconv"
	"time"

	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/text/nocopy"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

func mismatch(t *target, found string) *Error {
	return refuseField(WrongType, "is %s, but must be %s", found, t.wanted())
}

func overflow(text []byte, typ *schema.Type) *Error {
	return refuse(OutOfRange, "%s does not fit in %s", excerpt(text), schema.Scalar(typ.Kind))
}

// setNumber stores n, which was written as text in JSON's grammar.
func setNumber(dst []byte, t *target, n decimal, text []byte) *Error {
	switch k := t.kind; {
	case k.Float():
		return setDecimalFloat(dst, t.typ, n, text)
	case k == schema.Time && (n.exp != 0 || n.long):
		return setUnixText(dst, n.negative, text)
	case !t.takesIntegers():
		return mismatch(t, "a number")
	case n.exp == 0 && !n.long:
		return setWhole(dst, t, n.digits, n.negative)
	}
	v, fits, whole := scaled(text, 0)
	switch {
	case fits && whole:
		return setWhole(dst, t, v, n.negative)
	case fits:
		return mismatch(t, excerpt(text))
	case t.kind != keyKind:
		return overflow(text, t.typ)
	case bytes.ContainsAny(text, ".eE"):
		return refuse(OutOfRange, "%s is too large for a key unless written in plain digits", excerpt(text))
	}
	return setKey(dst, text)
}

func (t *target) takesIntegers() bool {
	k := t.kind
	return k.Signed() || k.Unsigned() || k == schema.Time || k == schema.Duration || k == keyKind
}

func setDecimalFloat(dst []byte, typ *schema.Type, n decimal, text []byte) *Error {
	f, ok := n.fastFloat()
	if !ok || typ.Kind == schema.Float32 && !roundsToFloat32(f) {
		if f, ok = slowFloat(text, typ.Size); !ok {
			return overflow(text, typ)
		}
	}
	putFloat(dst, typ.Kind, f)
	return nil
}

func putFloat(dst []byte, kind schema.Kind, f float64) {
	if kind == schema.Float64 {
		le.PutUint64(dst, math.Float64bits(f))
	} else {
		le.PutUint32(dst, math.Float32bits(float32(f)))
	}
}

// setWhole stores the integer with magnitude v.
func setWhole(dst []byte, t *target, v uint64, negative bool) *Error {
	switch k := t.kind; {
	case k == schema.Time:
		return setUnix(dst, v, negative)
	case k == keyKind:
		setIntegerKey(dst, v, negative)
	case k.Float():
		f := float64(v)
		if k == schema.Float32 {
			f = float64(float32(v)) // rounded once
		}
		if negative {
			f = -f
		}
		putFloat(dst, k, f)
	case t.takesIntegers():
		return setInteger(dst, t.typ, v, negative)
	default:
		return mismatch(t, "a number")
	}
	return nil
}

func setKey(dst, key []byte) *Error {
	if len(key) > ring.MaxKey {
		return refuse(WrongLength, "%s has %d bytes, but a key has at most %d", excerpt(key), len(key), ring.MaxKey)
	}
	dst[0] = byte(copy(dst[1:], key))
	return nil
}

func setIntegerKey(dst []byte, v uint64, negative bool) {
	dst[0] = byte(len(appendInteger(dst[1:1], v, negative)))
}

func appendInteger(dst []byte, v uint64, negative bool) []byte {
	if negative && v != 0 {
		dst = append(dst, '-')
	}
	return strconv.AppendUint(dst, v, 10)
}

// setInteger stores the integer with magnitude v in an integer, a Duration or a Time.
func setInteger(dst []byte, typ *schema.Type, v uint64, negative bool) *Error {
	most := uint64(math.MaxUint64) >> ((64 - 8*typ.Size) & 63)
	switch {
	case typ.Kind.Unsigned() && negative:
		most = 0
	case negative:
		most = most/2 + 1
	case !typ.Kind.Unsigned():
		most /= 2
	}
	if v > most {
		return overflow(appendInteger(nil, v, negative), typ)
	}
	if negative {
		v = -v
	}
	switch typ.Size {
	case 1:
		dst[0] = byte(v)
	case 2:
		le.PutUint16(dst, uint16(v))
	case 4:
		le.PutUint32(dst, uint32(v))
	default:
		le.PutUint64(dst, v)
	}
	return nil
}

// integerIn returns the integer of a record that starts at src[0], as its magnitude and sign.
func integerIn(src []byte, typ *schema.Type) (v uint64, negative bool) {
	switch typ.Size {
	case 1:
		v = uint64(src[0])
	case 2:
		v = uint64(le.Uint16(src))
	case 4:
		v = uint64(le.Uint32(src))
	default:
		v = le.Uint64(src)
	}
	if typ.Kind.Unsigned() {
		return v, false
	}
	spare := (64 - 8*typ.Size) & 63
	return magnitude(int64(v) << spare >> spare)
}

func magnitude(v int64) (uint64, bool) {
	if v < 0 {
		return -uint64(v), true
	}
	return uint64(v), false
}

func setBool(dst []byte, t *target, v bool) *Error {
	switch isNumber := t.tensor && t.kind != schema.Array; {
	case t.kind != schema.Bool && !isNumber:
		return mismatch(t, strconv.FormatBool(v))
	case !v: // a slot starts as zeros
	case t.kind.Float():
		putFloat(dst, t.kind, 1)
	default:
		dst[0] = 1
	}
	return nil
}

func (t *target) takesText() bool { return t.kind == schema.Text || t.kind == keyKind }

func setText(dst, text []byte) *Error {
	if len(text) > ring.MaxText {
		return refuse(WrongLength, "%s has %d bytes, but at most %d fit", excerpt(text), len(text), ring.MaxText)
	}
	dst[0] = byte(copy(dst[1:], text))
	return nil
}

// textIn returns the bytes of the Text that starts at src[0].
func textIn(src []byte) []byte { return src[1:][:min(src[0], ring.MaxText)] }

// setString stores a string: as text, or as the time, duration or number that it spells.
func (d *Decoder) setString(dst []byte, t *target, text []byte) *Error {
	switch {
	case t.kind == keyKind:
		return setKey(dst, text)
	case t.kind == schema.Text:
		return setText(dst, text)
	case t.kind == schema.Time:
		if when, ok := parseTime(bytes.TrimSpace(text)); ok {
			return setTime(dst, when)
		}
	case t.nullIsNaN && bytes.EqualFold(text, []byte("NaN")):
		putFloat(dst, t.kind, math.NaN())
		return nil
	case !t.kind.Float() && !t.takesIntegers():
		return mismatch(t, "a string")
	}
	d.digits = normalizeNumber(d.digits[:0], text)
	n, end := scanDecimal(d.digits, 0)
	switch {
	case end == len(d.digits):
		return setNumber(dst, t, n, d.digits)
	case commaAt(d.digits, end):
		return refuseField(WrongType, "is %s: %s", excerpt(text), decimalComma)
	case t.kind == schema.Duration:
		if span, err := time.ParseDuration(nocopy.String(bytes.TrimSpace(text))); err == nil {
			le.PutUint64(dst, uint64(span))
			return nil
		}
	}
	return mismatch(t, excerpt(text))
}

// unixShift returns the power of ten that turns a Unix number of this magnitude into nanoseconds.
// Every time from March 1973 to the end of a ring.Time's range is read rightly in all four units.
func unixShift(v uint64) int {
	switch {
	case v < 1e11:
		return 9
	case v < 1e14:
		return 6
	case v < 1e17:
		return 3
	}
	return 0
}

func timeOverflow(text []byte) *Error {
	return refuse(OutOfRange, "%s is outside the times that fit, from September 1677 to April 2262", excerpt(text))
}

func setUnix(dst []byte, v uint64, negative bool) *Error {
	over, nanos := bits.Mul64(v, uint64(exactTens[unixShift(v)]))
	if over != 0 || setInteger(dst, schema.Scalar(schema.Time), nanos, negative) != nil {
		return timeOverflow(appendInteger(nil, v, negative))
	}
	return nil
}

// setUnixText stores a Unix number in JSON's grammar, dropping what is finer than a nanosecond.
func setUnixText(dst []byte, negative bool, text []byte) *Error {
	v, fits, _ := scaled(text, 0)
	if fits {
		v, fits, _ = scaled(text, unixShift(v))
	}
	if !fits || setInteger(dst, schema.Scalar(schema.Time), v, negative) != nil {
		return timeOverflow(text)
	}
	return nil
}

var earliest, latest = time.Unix(0, math.MinInt64), time.Unix(0, math.MaxInt64)

func setTime(dst []byte, when time.Time) *Error {
	if when.Before(earliest) || when.After(latest) {
		return timeOverflow(when.UTC().AppendFormat(nil, time.RFC3339Nano))
	}
	le.PutUint64(dst, uint64(when.UnixNano()))
	return nil
}

// timeIn returns the Time that starts at src[0].
func timeIn(src []byte) time.Time { return time.Unix(0, int64(le.Uint64(src))).UTC() }

// parseTime reads RFC 3339, also with a space for the T and with the zones that parseZone takes.
// It stands in for time.Parse, which allocates for an offset and for each layout that fails.
func parseTime(s []byte) (time.Time, bool) {
	const clock = len("2006-01-02T15:04:05")
	if len(s) < clock || s[4] != '-' || s[7] != '-' || s[10]|0x20 != 't' && s[10] != ' ' || s[13] != ':' || s[16] != ':' {
		return time.Time{}, false
	}
	century, year, month, day := twoDigits(s, 99), twoDigits(s[2:], 99), twoDigits(s[5:], 12), twoDigits(s[8:], 31)
	hour, minute, second := twoDigits(s[11:], 23), twoDigits(s[14:], 59), twoDigits(s[17:], 60) // 60 is a leap second
	nanos, zone := parseFraction(s[clock:])
	offset, zoned := parseZone(zone)
	if century|year|(month-1)|(day-1)|hour|minute|second < 0 || !zoned {
		return time.Time{}, false
	}
	year += 100 * century
	days := unixDays(year, month, day)
	if day > 28 && days >= unixDays(year, month+1, 1) {
		return time.Time{}, false
	}
	return time.Unix(86400*days+int64(3600*hour+60*minute+second-offset), int64(nanos)), true
}

// unixDays returns the days from 1970 to a date of the year 0 or later. The month 13 is the next January.
// It stands in for time.Date, which costs as much as the rest of parseTime.
func unixDays(year, month, day int) int64 {
	// Years start in March, so that a leap day comes last, and 400 years early, so that none is negative.
	y, m := uint32(year+400), uint32(month-3)
	if month < 3 {
		y, m = y-1, m+12
	}
	const daysTo1970 = 865565
	return int64(365*y+y/4-y/100+y/400+(153*m+2)/5) + int64(day-1) - daysTo1970
}

// twoDigits returns the number in s[:2], or -1 if there is none or it is above most.
func twoDigits(s []byte, most int) int {
	v := 10*int(s[0]-'0') + int(s[1]-'0')
	if !isDigit(s[0]) || !isDigit(s[1]) || v > most {
		return -1
	}
	return v
}

func parseFraction(s []byte) (nanos int, rest []byte) {
	if len(s) < 2 || s[0] != '.' && s[0] != ',' || !isDigit(s[1]) {
		return 0, s
	}
	i := 1
	for unit := int(1e8); i < len(s) && isDigit(s[i]); i, unit = i+1, unit/10 {
		nanos += int(s[i]-'0') * unit
	}
	return nanos, s[i:]
}

// parseZone reads nothing, Z, UTC, +01:00, +0100 or +01, perhaps after a space, as seconds east of UTC.
func parseZone(s []byte) (offset int, ok bool) {
	if len(s) > 0 && s[0] == ' ' {
		s = s[1:]
	}
	var minutes int
	switch {
	case len(s) == 0 || string(s) == "Z" || string(s) == "z" || string(s) == "UTC":
		return 0, true
	case len(s) == len("+01:00") && s[3] == ':', len(s) == len("+0100"):
		minutes = twoDigits(s[len(s)-2:], 59)
	case len(s) != len("+01"):
		return 0, false
	}
	hours := twoDigits(s[1:], 23)
	offset = 3600*hours + 60*minutes
	if s[0] == '-' {
		offset = -offset
	}
	return offset, hours|minutes >= 0 && (s[0] == '+' || s[0] == '-')
}
