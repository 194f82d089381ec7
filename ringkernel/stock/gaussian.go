package stock

import (
	"math"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

const (
	maxWindow     = 8192
	blockSize     = 64
	maxMagnitude  = 1e150 // a full window of such squares is still finite
	zeroDeviation = 1e-6  // stands in for the deviation of a constant window
	maxClipped    = 10    // a longer run of outliers is a change of level
)

// Gaussian scores how unusual each value is among its key's recent ones, from 0.5 to 1.
//
// It is the windowed Gaussian detector of the Numenta Anomaly Benchmark.
// A key's first values score 0, since too few tell little of its spread.
//
//ring:kernel
type Gaussian struct {
	// Window is the number of recent values that a new one is compared with.
	Window int `json:"window" ring:"default=6400,min=step,max=8192"`
	// Step is the number of values by which a full window moves at a time.
	Step int `json:"step" ring:"default=100,min=1,max=1024"`
	// Warmup is the number of a key's first values that score 0.
	Warmup int `json:"warmup" ring:"default=30,min=0"`
	// Clip, unless 0, is how many deviations from the mean an outlier counts as, so that it hides no later one.
	Clip float64 `json:"clip" ring:"default=0,min=0"`

	Out ring.Out[gaussianOutput]
}

type gaussianInput struct {
	Value float64 `json:"value"`
}

type gaussianOutput struct {
	Value float64 `json:"value"`
	Score float64 `json:"score"`
}

// moments describes a run of values. Their mean is Origin + Shift, where Origin
// is one of them: so a large offset costs no digits, and equal values give exact zeros.
type moments struct {
	Origin, Shift float64
	Squares       float64 // the sum of squared distances from the mean
}

// gaussianState is a circular window. New values overwrite the oldest at once,
// but count only when Fit is next made, which is from Blocks: nothing is ever
// subtracted, so an outlier leaves no rounding error behind.
type gaussianState struct {
	Size    int // the window that Values is laid out for
	Count   int // of values in Fit; Count <= Size
	Next    int // where the next value goes; Next < Size
	Pending int // values written since Fit was made
	Warming int // values that are still to score 0
	Clipped int // outliers in a row, up to maxClipped
	Fit     moments
	Blocks  [maxWindow / blockSize]moments
	Values  [maxWindow]float64
}

// OnValue scores a value and then adds it to the window.
func (k *Gaussian) OnValue(c *ring.Context, s *gaussianState, in *gaussianInput) {
	if math.IsNaN(in.Value) || math.Abs(in.Value) > maxMagnitude {
		c.Fail("value must be a number from -1e150 to 1e150")
		return
	}
	if s.Size != k.Window { // a new key, or state stored under another window
		s.Size, s.Count, s.Next, s.Pending = k.Window, 0, 0, 0
		s.Warming, s.Clipped = k.Warmup, 0
	}
	score, value := 0.0, in.Value
	if s.warm(k.Warmup) {
		deviation := s.deviation()
		distance := value - s.Fit.Origin - s.Fit.Shift
		score = 1 - 0.5*math.Erfc(math.Abs(distance)/(deviation*math.Sqrt2))
		if limit := k.Clip * deviation; limit == 0 || math.Abs(distance) <= limit {
			s.Clipped = 0
		} else if s.Clipped < maxClipped {
			s.Clipped++
			value = s.Fit.Origin + s.Fit.Shift + math.Copysign(limit, distance)
		}
	}
	s.Warming = max(min(s.Warming, k.Warmup)-1, 0)
	k.Out.Emit(c, gaussianOutput{Value: in.Value, Score: score})

	s.Values[s.Next] = value
	block := s.Next / blockSize
	s.Next++
	if s.Next == s.Size {
		s.Next = 0
	}
	moves := false
	if s.Count < s.Size {
		s.grow(value)
	} else {
		s.Pending++
		moves = s.Pending >= k.Step
	}
	if moves || s.Next%blockSize == 0 {
		s.summarise(block)
	}
	if moves {
		s.refit()
	}
}

// warm reports whether the key has had enough values for a score. Count stops at the size of the window,
// so it cannot time a longer warm-up. Warming can, but knows nothing of a warm-up that was lengthened since.
func (s *gaussianState) warm(warmup int) bool {
	return s.Count > 0 && s.Count >= min(warmup, s.Size) && (warmup <= s.Size || s.Warming == 0)
}

func (s *gaussianState) deviation() float64 {
	if deviation := math.Sqrt(s.Fit.Squares / float64(s.Count)); deviation > 0 {
		return deviation
	}
	return zeroDeviation
}

// grow adds a value to Fit by Welford's method.
func (s *gaussianState) grow(value float64) {
	if s.Count == 0 {
		s.Fit = moments{Origin: value}
	}
	s.Count++
	before := value - s.Fit.Origin - s.Fit.Shift
	s.Fit.Shift += before / float64(s.Count)
	s.Fit.Squares += before * (value - s.Fit.Origin - s.Fit.Shift)
}

// summarise brings one of Blocks up to date with its values.
func (s *gaussianState) summarise(block int) {
	first := block * blockSize
	end := min(first+blockSize, s.Size)
	m := moments{Origin: s.Values[first]}
	for i := first; i < end; i++ {
		m.Shift += s.Values[i] - m.Origin
	}
	m.Shift /= float64(end - first)
	for i := first; i < end; i++ {
		distance := s.Values[i] - m.Origin - m.Shift
		m.Squares += distance * distance
	}
	s.Blocks[block] = m
}

// refit makes Fit from Blocks.
func (s *gaussianState) refit() {
	blocks := (s.Size + blockSize - 1) / blockSize
	fit := moments{Origin: s.Blocks[0].Origin}
	for b := range blocks {
		fit.Shift += s.weight(b) * (s.Blocks[b].Origin - fit.Origin + s.Blocks[b].Shift)
	}
	fit.Shift /= float64(s.Size)
	for b := range blocks {
		distance := s.Blocks[b].Origin - fit.Origin + s.Blocks[b].Shift - fit.Shift
		fit.Squares += s.Blocks[b].Squares + s.weight(b)*distance*distance
	}
	s.Fit, s.Pending = fit, 0
}

// weight returns the number of values in a block; the last may be short.
func (s *gaussianState) weight(block int) float64 {
	return float64(min(blockSize, s.Size-block*blockSize))
}
