package gpu

import (
	"slices"
	"time"
)

// Estimate is how long a batch is likely to take.
type Estimate struct {
	Time time.Duration
	// Runs is how many measured batches it rests on, of the last 32. With none, Time is
	// a guess that knows nothing of the function: 100 µs, and 1 ns for each byte copied.
	Runs int
}

const maxMeasurements = 32

// measurement is one batch.
type measurement struct{ bytes, nanoseconds float64 }

func defaultEstimate(bytes float64) float64 { return 100_000 + bytes }

// estimate fits a line by medians, as Theil and Sen do, so that a stalled run hardly moves it.
// Batches that are all of about one size show no slope, and then they only scale the guess.
func estimate(measured []measurement, bytes float64) Estimate {
	if len(measured) == 0 {
		return Estimate{Time: time.Duration(defaultEstimate(bytes))}
	}
	var slopes, values []float64
	for _, a := range measured {
		for _, b := range measured {
			if b.bytes >= 2*a.bytes {
				slopes = append(slopes, (b.nanoseconds-a.nanoseconds)/(b.bytes-a.bytes))
			}
		}
	}
	if slopes == nil {
		for _, m := range measured {
			values = append(values, m.nanoseconds/defaultEstimate(m.bytes))
		}
		return Estimate{time.Duration(median(values) * defaultEstimate(bytes)), len(measured)}
	}
	slope := max(median(slopes), 0)
	for _, m := range measured {
		values = append(values, m.nanoseconds-slope*m.bytes)
	}
	return Estimate{time.Duration(max(median(values), 0) + slope*bytes), len(measured)}
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[(len(values)-1)/2]
}
