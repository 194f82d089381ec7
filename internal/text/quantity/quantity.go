// Package quantity reads sizes and spans of time as people write them, and writes them back that way. It also writes counts.
package quantity

import (
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

// What a message should ask for when a text is refused.
const (
	BytesForm    = "a size such as 4096, 64KiB or 10GB"
	DurationForm = "a number with a unit (ms, s, m, h or d) such as 30s or 1h30m"
)

var (
	sizeSyntax = regexp.MustCompile(`^(?i)([0-9][0-9_]*(?:\.[0-9]+)?) ?(?:([kmgt])(i?))?b?$`)
	daysSyntax = regexp.MustCompile(`^([0-9]*\.?[0-9]+)d([0-9.].*)?$`)
)

// ParseBytes reads a size. KB, MB, GB and TB are powers of 1,000, and KiB to TiB of 1,024. Case and the B are free.
func ParseBytes(text string) (bytes int64, ok bool) {
	match := sizeSyntax.FindStringSubmatch(text)
	if match == nil {
		return 0, false
	}
	size, err := strconv.ParseFloat(strings.ReplaceAll(match[1], "_", ""), 64)
	switch power := float64(strings.Index("kmgt", strings.ToLower(match[2])) + 1); {
	case match[3] != "":
		size *= math.Pow(1024, power)
	case match[2] != "":
		size *= math.Pow(1000, power)
	case size != math.Trunc(size):
		return 0, false
	}
	if err != nil || size >= math.MaxInt64 {
		return 0, false
	}
	return int64(math.Round(size)), true
}

// FormatBytes writes a size exactly, in the largest unit that allows it.
func FormatBytes(bytes int64) string {
	units := []struct {
		name string
		size int64
	}{{"TiB", 1 << 40}, {"TB", 1e12}, {"GiB", 1 << 30}, {"GB", 1e9}, {"MiB", 1 << 20}, {"MB", 1e6}, {"KiB", 1 << 10}, {"KB", 1e3}}
	for _, unit := range units {
		if bytes > 0 && bytes%unit.size == 0 {
			return strconv.FormatInt(bytes/unit.size, 10) + unit.name
		}
	}
	return strconv.FormatInt(bytes, 10) + "B"
}

// ParseDuration reads what [time.ParseDuration] does, after an optional number of days, as in 7d or 1d12h.
func ParseDuration(text string) (span time.Duration, ok bool) {
	match := daysSyntax.FindStringSubmatch(text)
	if match == nil {
		span, err := time.ParseDuration(text)
		return span, err == nil
	}
	daysAsHours, err := time.ParseDuration(match[1] + "h")
	if err == nil && match[2] != "" {
		span, err = time.ParseDuration(match[2])
	}
	if err != nil || daysAsHours > (math.MaxInt64-span)/24 {
		return 0, false
	}
	return 24*daysAsHours + span, true
}

// FormatDuration writes a span exactly, with no trailing zero units.
func FormatDuration(span time.Duration) string {
	switch {
	case span <= 0 || span%time.Minute != 0:
		return span.String()
	case span%day == 0:
		return strconv.FormatInt(int64(span/day), 10) + "d"
	case span%time.Hour == 0:
		return strings.TrimSuffix(span.String(), "0m0s")
	}
	return strings.TrimSuffix(span.String(), "0s")
}

// Count writes a number with a noun whose plural ends in s, as in "1 partition" and "2 partitions".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}
