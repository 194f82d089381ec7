package codec

import "time"

// clockTime is a time as a text gives it: what a clock showed, and perhaps that clock's offset from UTC.
type clockTime struct {
	seconds  int64 // since the clock showed 1970
	nanos    int
	offset   int // in seconds east of UTC, if zoned
	zoned    bool
	dateOnly bool

	noSeconds bool
}

// parseTime reads RFC 3339, also with a space for the T, with the zones that readOffset takes or none,
// and with no seconds or no time of day. It stands in for time.Parse, which allocates for an offset and for each layout that fails.
func parseTime(s []byte) (c clockTime, ok bool) {
	const date, minutes, seconds = len("2006-01-02"), len("2006-01-02T15:04"), len("2006-01-02T15:04:05")
	if len(s) < date || s[4] != '-' || s[7] != '-' {
		return c, false
	}
	century, year := twoDigits(s, 99), twoDigits(s[2:], 99)
	days, ok := validDays(100*century+year, twoDigits(s[5:], 12), twoDigits(s[8:], 31))
	if ok = ok && century|year >= 0; len(s) == date {
		return clockTime{seconds: 86400 * days, dateOnly: true}, ok
	}
	if len(s) < minutes || s[10]|0x20 != 't' && s[10] != ' ' || s[13] != ':' {
		return c, false
	}
	hour, minute, second, zone := twoDigits(s[11:], 23), twoDigits(s[14:], 59), 0, s[minutes:]
	if len(s) >= seconds && s[minutes] == ':' {
		second = twoDigits(s[17:], 60) // 60 is a leap second
		c.nanos, zone = parseFraction(s[seconds:])
	} else {
		c.noSeconds = true
	}
	if c.zoned = len(zone) > 0; c.zoned {
		if zone[0] == ' ' {
			zone = zone[1:]
		}
		var size int
		c.offset, size = readOffset(zone)
		ok = ok && size > 0 && size == len(zone)
	}
	c.seconds = 86400*days + int64(3600*hour+60*minute+second)
	return c, ok && hour|minute|second >= 0
}

// validDays is unixDays for a date that may not exist.
func validDays(year, month, day int) (days int64, valid bool) {
	days = unixDays(year, month, day)
	return days, month >= 1 && month <= 12 && day >= 1 && (day <= 28 || days < unixDays(year, month+1, 1))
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

// readOffset reads the Z, UTC, +01:00, +0100 or +01 that starts s, as seconds east of UTC. Its size is 0 if there is none.
func readOffset(s []byte) (offset, size int) {
	switch sign := peek(s, 0); {
	case sign|0x20 == 'z':
		return 0, 1
	case hasToken(s, 0, "UTC"):
		return 0, len("UTC")
	case sign != '+' && sign != '-' || len(s) < len("+01"):
		return 0, 0
	}
	hours, minutes, size := twoDigits(s[1:], 23), 0, len("+01")
	if len(s) >= len("+01:00") && s[3] == ':' {
		minutes, size = twoDigits(s[4:], 59), len("+01:00")
	} else if len(s) >= len("+0100") && isDigit(s[3]) {
		minutes, size = twoDigits(s[3:], 59), len("+0100")
	}
	if hours|minutes < 0 {
		return 0, 0
	}
	if offset = 3600*hours + 60*minutes; s[0] == '-' {
		offset = -offset
	}
	return offset, size
}

// in returns the instant at which the clocks of a zone showed c, and how often they did: once, or never or twice
// where they were changed. A date starts at its first instant, so that always counts as once.
func (c clockTime) in(zone *time.Location) (when time.Time, times int) {
	at := func(seconds int64) time.Time { return time.Unix(seconds, int64(c.nanos)).In(zone) }
	// No offset reaches a day, and no zone has changed twice in two days.
	_, before := at(c.seconds - 86400).Zone()
	_, after := at(c.seconds + 86400).Zone()
	if before == after {
		return at(c.seconds - int64(before)), 1
	}
	for _, offset := range [...]int{after, before} {
		candidate := at(c.seconds - int64(offset))
		if _, actual := candidate.Zone(); actual == offset {
			when, times = candidate, times+1
		}
	}
	if !c.dateOnly {
		return when, times
	}
	if times == 0 {
		when, _ = at(c.seconds - int64(before)).ZoneBounds()
	}
	return when, 1
}
