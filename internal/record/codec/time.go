package codec

import (
	"bytes"
	"math"
	"math/bits"
	"time"

	"github.com/ringbus/ringbus/internal/record/schema"
)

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
	date := time.Date(100*century+year, time.Month(month), day, 0, 0, 0, 0, time.UTC)
	if day > 28 && date.Day() != day {
		return time.Time{}, false
	}
	return time.Unix(date.Unix()+int64(3600*hour+60*minute+second-offset), int64(nanos)), true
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
	s = bytes.TrimPrefix(s, []byte(" "))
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
