package quantity_test

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/ringbus/ringbus/internal/text/quantity"
)

func TestSizes(t *testing.T) {
	for text, want := range map[string]int64{
		"0": 0, "4096": 4096, "1_000": 1000, "12B": 12, "64k": 64_000, "64KiB": 65_536, "512MiB": 512 << 20, "512mi": 512 << 20,
		"10GB": 1e10, "10 gb": 1e10, "1.5GiB": 3 << 29, "1.1MB": 1_100_000, "2TB": 2e12,
	} {
		if got, ok := quantity.ParseBytes(text); !ok || got != want {
			t.Errorf("%q is %d, %v; want %d", text, got, ok, want)
		}
	}
	for _, text := range []string{"", "GB", "-1", "1.5", "1,5GB", "1e3", "10iB", "10GBit", "9999999TiB"} {
		if got, ok := quantity.ParseBytes(text); ok {
			t.Errorf("%q is taken as %d", text, got)
		}
	}
}

func TestDurations(t *testing.T) {
	for text, want := range map[string]time.Duration{"250ms": 250 * time.Millisecond, "7d": 168 * time.Hour, "1d12h": 36 * time.Hour, "0.5d": 12 * time.Hour} {
		if got, ok := quantity.ParseDuration(text); !ok || got != want {
			t.Errorf("%q is %v, %v; want %v", text, got, ok, want)
		}
	}
	for _, text := range []string{"", "7", "d", "-1d", "1d-1h", "1d1d", "1d5", "7days", "200000d", "106751d24h"} {
		if got, ok := quantity.ParseDuration(text); ok {
			t.Errorf("%q is taken as %v", text, got)
		}
	}
}

func TestWhatIsWrittenReadsBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		count := rapid.Int64Range(0, 4000).Draw(t, "count")
		size := count * rapid.SampledFrom([]int64{1, 1000, 1 << 10, 1e6, 1 << 30, 1e12}).Draw(t, "bytes")
		if got, _ := quantity.ParseBytes(quantity.FormatBytes(size)); got != size {
			t.Errorf("%d is written as %s", size, quantity.FormatBytes(size))
		}
		span := time.Duration(count) * rapid.SampledFrom([]time.Duration{time.Millisecond, time.Second, time.Minute, time.Hour}).Draw(t, "unit")
		if got, _ := quantity.ParseDuration(quantity.FormatDuration(span)); got != span {
			t.Errorf("%v is written as %s", span, quantity.FormatDuration(span))
		}
	})
}

func TestCounts(t *testing.T) {
	for n, want := range []string{"0 partitions", "1 partition", "2 partitions"} {
		if got := quantity.Count(n, "partition"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
