package codec

import (
	"bytes"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ringbus/ringbus/internal/text/nocopy"
)

// timeLayout is a compiled strftime layout.
//
// It is written by hand because a reader must refuse February 31 and a run of digits of the wrong length,
// must tell a text with a zone from one without, and may not allocate. Writing is left to package time.
type timeLayout struct {
	text    string
	steps   []layoutStep
	has     [timeParts]bool
	zoned   bool // it has %z, or is utc
	utc     bool // it ends in a literal Z, UTC or GMT
	numeric bool // its times look like numbers
}

// layoutStep is a directive or, if its part is literalPart, some literal text.
type layoutStep struct {
	directive
	literal string
}

// timePart is what a directive stands for.
type timePart uint8

const (
	literalPart timePart = iota
	yearPart
	monthPart
	dayPart
	yearDayPart
	weekdayPart
	hourPart
	halfDayPart
	minutePart
	secondPart
	fractionPart
	offsetPart
	timeParts
)

type directive struct {
	part         timePart
	goLayout     string   // the same for package time
	fewest, most int      // digits
	names        []string // in place of digits
}

const maxLayoutBytes = 64

var (
	monthNames   = strings.Fields("January February March April May June July August September October November December")
	weekdayNames = strings.Fields("Sunday Monday Tuesday Wednesday Thursday Friday Saturday")

	directives = map[string]directive{
		"%Y": {yearPart, "2006", 4, 4, nil}, "%y": {yearPart, "06", 2, 2, nil},
		"%m": {monthPart, "01", 1, 2, nil}, "%-m": {monthPart, "1", 1, 2, nil},
		"%b": {monthPart, "Jan", 0, 0, monthNames}, "%B": {monthPart, "January", 0, 0, monthNames},
		"%d": {dayPart, "02", 1, 2, nil}, "%-d": {dayPart, "2", 1, 2, nil}, "%e": {dayPart, "_2", 1, 2, nil},
		"%j": {yearDayPart, "002", 1, 3, nil},
		"%a": {weekdayPart, "Mon", 0, 0, weekdayNames}, "%A": {weekdayPart, "Monday", 0, 0, weekdayNames},
		"%H": {hourPart, "15", 1, 2, nil}, "%I": {hourPart, "03", 1, 2, nil}, "%-I": {hourPart, "3", 1, 2, nil},
		"%p": {halfDayPart, "PM", 0, 0, []string{"AM", "PM"}},
		"%M": {minutePart, "04", 1, 2, nil}, "%S": {secondPart, "05", 1, 2, nil}, "%f": {fractionPart, ".000000", 1, 9, nil},
		"%z": {offsetPart, "-0700", 0, 0, nil}, "%:z": {offsetPart, "-07:00", 0, 0, nil},
	}

	shorthands = strings.NewReplacer("%%", "%%", "%F", "%Y-%m-%d", "%D", "%m/%d/%y", "%T", "%H:%M:%S", "%R", "%H:%M", "%h", "%b")

	// otherDirectives has the advice for those that strftime has and a layout does not.
	otherDirectives = map[string]string{
		"%s": "write unit: s in place of the layout",
		"%Z": "abbreviations of zones are ambiguous, so write %z for an offset, or the letters themselves and a zone",
	}
)

func parseLayout(text string) (*timeLayout, error) {
	bad := func(problem string) (*timeLayout, error) {
		return nil, badSpec("time_format", "layout", "the layout %s %s", excerpt([]byte(text)), problem)
	}
	if len(text) > maxLayoutBytes {
		return bad("is longer than 64 bytes; shorten it")
	}
	l, twelveHours := &timeLayout{text: text}, false
	for rest := shorthands.Replace(text); rest != ""; {
		token := layoutToken(rest)
		rest = rest[len(token):]
		d, known := directives[token]
		switch {
		case token[0] != '%' || token == "%%":
			l.steps = append(l.steps, layoutStep{literal: strings.Replace(token, "%%", "%", 1)})
		case otherDirectives[token] != "":
			return bad("has " + token + "; " + otherDirectives[token])
		case !known:
			return bad("has the unknown directive " + token + "; write %Y, %y, %m, %b, %d, %j, %a, %H, %I, %p, %M, %S, %f or %z")
		case l.has[d.part]:
			return bad("gives a part of the time twice, the second time as " + token + "; note that %m is the month and %M the minute")
		default:
			l.has[d.part], l.steps = true, append(l.steps, layoutStep{directive: d})
			twelveHours = twelveHours || strings.HasSuffix(token, "I")
		}
	}
	switch has := l.has; {
	case !strings.Contains(text, "%"):
		return bad("has no directive; write it as for strftime, such as %Y-%m-%d %H:%M:%S")
	case !has[yearPart] || has[monthPart] != has[dayPart] || has[dayPart] == has[yearDayPart]:
		return bad("does not give one date; write a year with a month and a day, such as %Y-%m-%d, or a year with %j")
	case twelveHours != has[halfDayPart]:
		return bad("has only one of %I and %p; write both, or %H alone")
	case has[minutePart] && !has[hourPart] || has[secondPart] && !has[minutePart] || has[fractionPart] && !has[secondPart]:
		return bad("skips a part of the time of day; write each from the hour on, such as %H:%M:%S")
	}
	l.finish()
	return l, nil
}

// layoutToken returns the directive, the space or the other literal text that starts a layout.
func layoutToken(layout string) string {
	end := strings.IndexAny(layout, "% ")
	switch {
	case end < 0:
		return layout
	case end > 0 || layout[0] == ' ':
		return layout[:max(end, 1)]
	}
	rest := strings.TrimLeft(layout[1:], "-:_.0123456789") // the flags and widths of any strftime
	_, letter := utf8.DecodeRuneInString(rest)
	return layout[:len(layout)-len(rest)+letter]
}

func (l *timeLayout) finish() {
	for i := 1; i < len(l.steps); i++ {
		// Only their widths tell apart two numbers that touch.
		if a, b := &l.steps[i-1], &l.steps[i]; a.most > 0 && b.most > 0 {
			if a.fewest = a.most; b.part != fractionPart {
				b.fewest = b.most
			}
		}
	}
	last := l.steps[len(l.steps)-1].literal
	l.utc = !l.has[offsetPart] && (last == "Z" || last == "UTC" || last == "GMT")
	l.zoned = l.utc || l.has[offsetPart]
	sample := l.format(nil, time.Date(2024, 11, 22, 11, 22, 33, 0, time.UTC))
	_, end := scanDecimal(sample, 0)
	l.numeric = end == len(sample)
}

func (l *timeLayout) format(dst []byte, when time.Time) []byte {
	for i := range l.steps {
		s, start := &l.steps[i], len(dst)
		if dst = when.AppendFormat(append(dst, s.literal...), s.goLayout); s.part == fractionPart {
			dst = append(dst[:start], dst[start+1:]...) // package time writes the point too
		}
	}
	return dst
}

// parse reads a text that is a valid time in this layout, and nothing more.
func (l *timeLayout) parse(text []byte) (clockTime, bool) {
	parts := [timeParts]int{monthPart: 1, dayPart: 1, yearDayPart: 1}
	for i := range l.steps {
		var size int
		if parts[l.steps[i].part], size = l.steps[i].read(text); size == 0 {
			return clockTime{}, false
		}
		text = text[size:]
	}
	hour := parts[hourPart]
	if l.has[halfDayPart] {
		if hour < 1 || hour > 12 {
			return clockTime{}, false
		}
		hour = hour%12 + 12*parts[halfDayPart]
	}
	days, valid := validDays(parts[yearPart], parts[monthPart], parts[dayPart])
	days += int64(parts[yearDayPart] - 1)
	valid = valid && len(text) == 0 && hour <= 23 && parts[minutePart] <= 59 && parts[secondPart] <= 60 &&
		parts[yearDayPart] > 0 && days < unixDays(parts[yearPart]+1, 1, 1) &&
		(!l.has[weekdayPart] || int(time.Unix(86400*days, 0).UTC().Weekday()) == parts[weekdayPart])
	return clockTime{
		seconds: 86400*days + int64(3600*hour+60*parts[minutePart]+parts[secondPart]), nanos: parts[fractionPart],
		offset: parts[offsetPart], zoned: l.zoned, dateOnly: !l.has[hourPart],
	}, valid
}

// read returns the value at the start of text, and its size, which is 0 if there is none.
func (s *layoutStep) read(text []byte) (value, size int) {
	switch {
	case s.literal == " ":
		return 0, len(text) - len(bytes.TrimLeft(text, " "))
	case s.part == literalPart && hasToken(text, 0, s.literal):
		return 0, len(s.literal)
	case s.part == offsetPart:
		return readOffset(text)
	case s.names != nil:
		if value, size = readNameOf(text, s.names); s.part == monthPart {
			value++
		}
		return value, size
	}
	start := 0
	if s.goLayout == "_2" && peek(text, 0) == ' ' {
		start = 1
	}
	for size = start; size < s.most && isDigit(peek(text, size)); size++ {
		value = 10*value + int(text[size]-'0')
	}
	switch {
	case size < s.fewest || size == start:
		return 0, 0
	case s.part == fractionPart:
		value *= int(tens[s.most-size])
	case s.part == yearPart && s.most == 2: // POSIX's rule: 1969 to 2068
		value = 1969 + (value+31)%100
	}
	return value, size
}

// readNameOf returns which of names starts text, in full or by its first three letters, in any case.
func readNameOf(text []byte, names []string) (index, size int) {
	for i, name := range names {
		for _, size := range [...]int{len(name), min(len(name), 3)} {
			if len(text) >= size && strings.EqualFold(nocopy.String(text[:size]), name[:size]) {
				return i, size
			}
		}
	}
	return 0, 0
}
