package codec

import (
	"cmp"
	"strings"
	"time"
	_ "time/tzdata" // zones must work in a container that has none
	"unicode"
)

// TimeFormat is a topic's time_format: how its payloads write times. The zero value declares nothing.
type TimeFormat struct {
	unit   time.Duration  // of a number; 0 leaves that to the number's size
	zone   *time.Location // of a text that names none; nil refuses such a text
	layout *timeLayout    // of a text; nil for RFC 3339
}

const day = 24 * time.Hour

var timeUnits = map[string]time.Duration{"d": day, "s": time.Second, "ms": time.Millisecond, "us": time.Microsecond, "ns": time.Nanosecond}

// Set declares the unit, the zone or the layout, as key says. Its errors are of type [*SpecError].
func (f *TimeFormat) Set(key, value string) (err error) {
	switch key {
	case "unit":
		if f.unit = timeUnits[value]; f.unit == 0 {
			err = badSpec("time_format", key, "unit cannot be %q; write d, s, ms, us or ns", value)
		}
	case "zone":
		if f.zone = loadZone(value); f.zone == nil {
			err = badSpec("time_format", key, "there is no zone %q; write an IANA name such as Europe/Berlin or UTC, or an offset such as +01:00", value)
		}
	case "layout":
		f.layout, err = parseLayout(value)
	}
	return err
}

// loadZone returns the zone that has this IANA name or offset, or nil.
func loadZone(name string) *time.Location {
	if offset, size := readOffset([]byte(name)); size > 0 && size == len(name) {
		return time.FixedZone(name, offset)
	}
	// Local, and the files in lower case beside the system's zones, would differ from one worker to the next.
	if name == "Local" || strings.IndexFunc(name, unicode.IsUpper) != 0 {
		return nil
	}
	zone, _ := time.LoadLocation(name)
	return zone
}

// LacksZone reports whether f has a layout, and neither that nor f gives a zone.
func (f TimeFormat) LacksZone() bool { return f.layout != nil && f.zone == nil && !f.layout.zoned }

// digitsAreText reports whether a number is a time in the layout, like 20240131, and no count of a unit.
func (f *TimeFormat) digitsAreText() bool { return f.unit == 0 && f.layout != nil && f.layout.numeric }

// formatTimes makes the encoder write each Time in s as f says.
func (s *outputField) formatTimes(f *TimeFormat) {
	s.times = f
	if s.elem != nil {
		s.elem.formatTimes(f)
	}
	for i := range s.entries {
		s.entries[i].formatTimes(f)
	}
}

// count returns the Time at src[0] as whole units since 1970, rounded down, by its magnitude and sign.
func (f *TimeFormat) count(src []byte) (uint64, bool) {
	nanos := int64(le.Uint64(src))
	units := nanos / int64(f.unit)
	if nanos%int64(f.unit) < 0 {
		units--
	}
	return magnitude(units)
}

// appendText writes a time in the layout and the zone.
func (f *TimeFormat) appendText(dst []byte, when time.Time) []byte {
	local := when.In(cmp.Or(f.zone, time.UTC))
	if _, offset := local.Zone(); offset%60 != 0 && (f.layout == nil || f.layout.zoned) {
		local = when // an offset has no seconds, which local mean time needs
	}
	switch {
	case f.layout == nil:
		return local.AppendFormat(dst, time.RFC3339Nano)
	case f.layout.utc:
		return f.layout.format(dst, when)
	}
	return f.layout.format(dst, local)
}

// maxTimeText is room for a time in any layout, of which a directive grows to at most five times its two bytes.
const maxTimeText = 5 * maxLayoutBytes

func (f *TimeFormat) appendJSON(dst, src []byte) []byte {
	if f.unit != 0 {
		v, negative := f.count(src)
		return appendInteger(dst, v, negative)
	}
	var room [maxTimeText]byte
	return AppendJSONText(dst, f.appendText(room[:0], timeIn(src)))
}

func (f *TimeFormat) appendMsgPack(dst, src []byte) []byte {
	if f.unit != 0 {
		v, negative := f.count(src)
		return appendMsgPackInteger(dst, v, negative)
	}
	var room [maxTimeText]byte
	return appendMsgPackText(dst, f.appendText(room[:0], timeIn(src)))
}
