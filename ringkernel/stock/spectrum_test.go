package stock_test

import (
	"fmt"
	"math"
	"math/bits"
	"math/cmplx"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ringbus/ringbus/ringkernel/stock"
)

func block(rate float64, n int, sample func(seconds float64) float64) stock.SpectrumInput {
	in := stock.SpectrumInput{Rate: rate, Count: n}
	for i := range in.Samples {
		in.Samples[i] = math.NaN() // what lies after the last sample must not count
	}
	for i := range n {
		in.Samples[i] = sample(float64(i) / rate)
	}
	return in
}

func tone(hz, seconds float64) float64 { return math.Cos(2 * math.Pi * hz * seconds) }

func analyse(t tester, params string, blocks ...stock.SpectrumInput) []result[stock.SpectrumOutput] {
	t.Helper()
	return run[stock.SpectrumOutput](t, "use: spectrum, params: {"+params+"}", unkeyed(blocks...))
}

// dft transforms x, padded to size, by the definition. The sign is that of the exponent.
func dft(x []complex128, size int, sign float64) []complex128 {
	roots, out := make([]complex128, size), make([]complex128, size)
	for k := range roots {
		roots[k] = cmplx.Rect(1, sign*2*math.Pi*float64(k)/float64(size))
	}
	for k := range out {
		for i, v := range x {
			out[k] += v * roots[k*i%size]
		}
	}
	return out
}

func removeMean(x []complex128) {
	var sum complex128
	for _, v := range x {
		sum += v
	}
	for i := range x {
		x[i] -= sum / complex(float64(len(x)), 0)
	}
}

// takeEnvelope makes the analytic signal by its definition: of the n-point DFT, double the positive frequencies and drop the negative.
func takeEnvelope(x []complex128) {
	n := len(x)
	bins := dft(x, n, -1)[:n/2+1]
	for k := 1; 2*k < n; k++ {
		bins[k] *= 2
	}
	for i, z := range dft(bins, n, 1) {
		x[i] = complex(cmplx.Abs(z)/float64(n), 0)
	}
	removeMean(x)
}

func naiveSpectrum(in *stock.SpectrumInput, envelope bool) (out stock.SpectrumOutput) {
	n, size := float64(in.Count), 1<<bits.Len(uint(in.Count-1))
	var x []complex128
	for _, v := range in.Samples[:in.Count] {
		x = append(x, complex(v, 0))
	}
	removeMean(x)
	var second, fourth float64
	for _, v := range x {
		second, fourth = second+math.Pow(real(v), 2)/n, fourth+math.Pow(real(v), 4)/n
	}
	if envelope {
		takeEnvelope(x)
	}
	for i := range x {
		x[i] *= complex(0.5-0.5*math.Cos(2*math.Pi*float64(i)/n), 0)
	}
	var magnitudes []float64
	for _, z := range dft(x, size, -1)[:size/2+1] {
		magnitudes = append(magnitudes, cmplx.Abs(z))
	}
	bin := slices.Index(magnitudes, slices.Max(magnitudes))
	out.PeakHz, out.Peak = float64(bin)*in.Rate/float64(size), 4*magnitudes[bin]/n
	if bin == 0 || bin == size/2 {
		out.Peak /= 2
	}
	out.RMS, out.Kurtosis = math.Sqrt(second), fourth/(second*second)
	return out
}

func wantSpectrum(t tester, got, want stock.SpectrumOutput, tolerance float64) {
	t.Helper()
	t.near("peak_hz", got.PeakHz, want.PeakHz, 1e-9)
	t.near("peak", got.Peak, want.Peak, tolerance*want.Peak)
	t.near("rms", got.RMS, want.RMS, tolerance*want.RMS)
	t.near("kurtosis", got.Kurtosis, want.Kurtosis, tolerance)
}

func TestSpectrumMatchesANaiveDFT(t *testing.T) {
	random := rand.New(rand.NewPCG(6, 7))
	var blocks []stock.SpectrumInput
	for _, n := range sizes(4, 5, 6, 7, 8, 9, 16, 31, 64, 100, 129, 512, 1000, 2048, 2049, 4095, 4096) {
		blocks = append(blocks, block(12000, n, func(float64) float64 { return 5 + random.NormFloat64() }))
	}
	for _, envelope := range []bool{false, true} {
		var want []stock.SpectrumOutput
		for i := range blocks {
			want = append(want, naiveSpectrum(&blocks[i], envelope))
		}
		withTeams(t, func(t tester) {
			for i, r := range analyse(t, fmt.Sprint("envelope: ", envelope), blocks...) {
				wantSpectrum(t, r.one(t), want[i], 1e-10)
			}
		})
	}
}

func TestSpectrumPeakIsASinesAmplitude(t *testing.T) {
	onEachBackend(t, func(t tester) {
		for _, c := range []struct {
			n                     int
			hz, amplitude, offset float64
		}{{1024, 100, 3, 0}, {1024, 1, 3, 0}, {768, 100, 3, 0}, {4096, 100, 3, 1e9}, {1024, 100, 1e200, 0}, {1024, 100, 1e-200, 0}} {
			got := analyse(t, "", block(1024, c.n, func(s float64) float64 { return c.offset + c.amplitude*tone(c.hz, s) }))
			wantSpectrum(t, got[0].one(t), stock.SpectrumOutput{PeakHz: c.hz, Peak: c.amplitude, RMS: c.amplitude / math.Sqrt2, Kurtosis: 1.5}, 1e-6)
		}
		got := analyse(t, "", block(1024, 64, func(s float64) float64 { return 3 * tone(512, s) }), block(1024, 99, func(float64) float64 { return 0.1 }))
		wantSpectrum(t, got[0].one(t), stock.SpectrumOutput{PeakHz: 512, Peak: 3, RMS: 3, Kurtosis: 1}, 1e-12)
		t.equal(got[1].one(t), stock.SpectrumOutput{})
	})
}

func TestEnvelopeFindsTheModulation(t *testing.T) {
	modulated := func(s float64) float64 { return (2 + 0.5*tone(108, s)) * tone(3000, s) }
	blocks := []stock.SpectrumInput{block(12288, 4096, modulated), block(12288, 3001, modulated)}
	onEachBackend(t, func(t tester) {
		for _, r := range analyse(t, "envelope: true", blocks...) {
			t.near("peak_hz", r.one(t).PeakHz, 108, 0)
			t.near("peak", r.one(t).Peak, 0.5, 1e-3)
		}
		t.near("peak_hz", analyse(t, "", blocks[0])[0].one(t).PeakHz, 3000, 0)
	})
}

func TestAWholeNumberOfCyclesHasAFlatEnvelopeAtAnyLength(t *testing.T) {
	var blocks []stock.SpectrumInput
	for n := 4; n <= 4096; n += 1 + n/40 {
		blocks = append(blocks, block(float64(n), n, func(s float64) float64 { return tone(float64(n/3), s+0.1) }))
	}
	onEachBackend(t, func(t tester) {
		for i, r := range analyse(t, "envelope: true", blocks...) {
			t.near(fmt.Sprint("the peak of ", blocks[i].Count, " samples"), r.one(t).Peak, 0, 1e-10)
		}
	})
}

func TestSpectrumBandIncludesItsEdges(t *testing.T) {
	chord := block(1024, 1024, func(s float64) float64 { return 2*tone(50, s) + 3*tone(200, s) + tone(400, s) })
	onEachBackend(t, func(t tester) {
		for params, want := range map[string]float64{
			"max_hz: 50": 50, "max_hz: 49.9": 49, "min_hz: 200": 200, "min_hz: 200.1": 201,
			"min_hz: 400, max_hz: 400": 400, "min_hz: 300, max_hz: 1e300": 400,
		} {
			t.near(params, analyse(t, params, chord)[0].one(t).PeakHz, want, 0)
		}
		for _, params := range []string{"min_hz: 513", "min_hz: 1e300", "min_hz: 10.2, max_hz: 10.8"} {
			analyse(t, params, chord)[0].failed(t, "min_hz to max_hz is an empty band")
		}
	})
}

func TestSpectrumRefusals(t *testing.T) {
	ramp := func(s float64) float64 { return s }
	blocks := []stock.SpectrumInput{block(0, 8, ramp), block(-1, 8, ramp), block(math.NaN(), 8, ramp), block(1, 0, ramp), block(1, 3, ramp)}
	for i, bad := range []float64{math.Inf(1), math.NaN(), math.Inf(-1), 1e308} {
		spoilt := block(1, 8, ramp)
		spoilt.Samples[i] = bad
		blocks = append(blocks, spoilt)
	}
	onEachBackend(t, func(t tester) {
		for i, r := range analyse(t, "", blocks...) {
			if i < 3 {
				r.failed(t, "rate must")
			} else {
				r.failed(t, "samples must")
			}
		}
	})
}
