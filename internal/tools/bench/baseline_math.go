package bench

import (
	"math"
	"math/bits"
	"math/cmplx"
)

// This file is the arithmetic of the heavy rows' baselines. It has the stock kernels' algorithms,
// tables made once, no allocation and no checks of input.

// plainTree prices American options in place, on the nodes within reach*sqrt(n) of step n's mean.
type plainTree struct {
	reach    float64
	values   [treeSteps + 1]float64
	exercise [2][treeSteps + 1]float64 // even and odd levels apart, so that a step reads them in a row
}

func (t *plainTree) price(o *contract) quote {
	dt := o.Years / treeSteps
	u := math.Exp(o.Vol * math.Sqrt(dt))
	p := (math.Exp((o.Rate-o.Yield)*dt) - 1/u) / (u - 1/u)
	up, down := math.Exp(-o.Rate*dt)*p, math.Exp(-o.Rate*dt)*(1-p)
	side := -1.0
	if o.Call {
		side = 1
	}
	for level, spot := 0, o.Spot*math.Pow(u, -treeSteps); level <= 2*treeSteps; level, spot = level+1, spot*u {
		t.exercise[level%2][level/2] = max(side*(spot-o.Strike), 0)
	}
	t.values = t.exercise[0]
	q, v := quote{ID: o.ID}, &t.values
	for n := treeSteps - 1; n >= 0; n-- {
		centre, reach := int(p*float64(n)), int(t.reach*math.Sqrt(float64(n)))+4
		low, high := max(centre-reach, 0), min(centre+reach, n)
		stepBack(v[low:high+2], t.exercise[(treeSteps-n)%2][(treeSteps-n)/2+low:], up, down)
		switch n {
		case 2:
			above, below := o.Spot*(u*u-1), o.Spot*(1-1/(u*u))
			q.Gamma = ((v[2]-v[1])/above - (v[1]-v[0])/below) / ((above + below) / 2)
		case 1:
			q.Delta = (v[1] - v[0]) / (o.Spot * (u - 1/u))
		}
	}
	q.Price = v[0]
	return q
}

func stepBack(values, exercise []float64, up, down float64) {
	lower, uppers := values[0], values[1:]
	values, exercise = values[:len(uppers)], exercise[:len(uppers)]
	for j, upper := range uppers {
		value := down*lower + up*upper
		if exercise[j] > value {
			value = exercise[j]
		}
		values[j], lower = value, upper
	}
}

// plainIndex searches rows that were scaled to length 1 in advance.
type plainIndex [][tableCols]float32

func newPlainIndex(rows [][tableCols]float32) plainIndex {
	index := make(plainIndex, len(rows))
	for i := range rows {
		length := float32(math.Sqrt(float64(dot(&rows[i], &rows[i]))))
		for j, cell := range &rows[i] {
			index[i][j] = cell / length
		}
	}
	return index
}

func (index plainIndex) search(q *query) match {
	best, greatest := 0, float32(math.Inf(-1))
	for i := range index {
		if d := dot(&index[i], &q.Vector); d > greatest {
			best, greatest = i, d
		}
	}
	return match{ID: q.ID, Index: best, Score: float64(greatest) / math.Sqrt(float64(dot(&q.Vector, &q.Vector)))}
}

// dot keeps eight sums, so that no addition waits for the one before.
func dot(a, b *[tableCols]float32) float32 {
	var s0, s1, s2, s3, s4, s5, s6, s7 float32
	for i := 0; i <= tableCols-8; i += 8 {
		s0 += a[i] * b[i]
		s1 += a[i+1] * b[i+1]
		s2 += a[i+2] * b[i+2]
		s3 += a[i+3] * b[i+3]
		s4 += a[i+4] * b[i+4]
		s5 += a[i+5] * b[i+5]
		s6 += a[i+6] * b[i+6]
		s7 += a[i+7] * b[i+7]
	}
	return s0 + s1 + s2 + s3 + s4 + s5 + s6 + s7
}

// plainFFT transforms a block's real samples as half as many complex ones, in place.
type plainFFT struct {
	roots [blockSamples]complex128
	z     [blockSamples / 2]complex128
}

func newPlainFFT() *plainFFT {
	f := new(plainFFT)
	for k := range f.roots {
		f.roots[k] = cmplx.Rect(1, -2*math.Pi*float64(k)/blockSamples)
	}
	return f
}

func (f *plainFFT) analyse(r *recording) tone {
	const size = len(f.z)
	var mean, second, fourth float64
	for _, x := range &r.Samples {
		mean += x / blockSamples
	}
	for m := range size {
		a, b := r.Samples[2*m]-mean, r.Samples[2*m+1]-mean
		second, fourth = second+a*a+b*b, fourth+a*a*a*a+b*b*b*b
		reversed := bits.Reverse(uint(m)) >> bits.LeadingZeros(uint(size-1))
		f.z[reversed] = complex(a*(1-real(f.roots[2*m]))/2, b*(1-real(f.roots[2*m+1]))/2)
	}
	for half := 1; half < size; half *= 2 {
		for start, stride := 0, size/half; start < size; start += 2 * half {
			evens, odds := f.z[start:][:half], f.z[start+half:][:half]
			for j, even := range evens {
				odd := odds[j] * f.roots[j*stride]
				evens[j], odds[j] = even+odd, even-odd
			}
		}
	}
	best, greatest := 0, 0.0
	for k := 1; k < size; k++ {
		bin, mirror := f.z[k], cmplx.Conj(f.z[size-k])
		x := bin + mirror + (bin-mirror)*f.roots[k]*-1i
		if power := real(x)*real(x) + imag(x)*imag(x); power > greatest {
			best, greatest = k, power
		}
	}
	return tone{
		ID: r.ID, PeakHz: float64(best) * r.Rate / blockSamples, Peak: 2 * math.Sqrt(greatest) / blockSamples,
		RMS: math.Sqrt(second / blockSamples), Kurtosis: fourth * blockSamples / (second * second),
	}
}
