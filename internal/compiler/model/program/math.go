package program

import "math"

// These functions use only operations that IEEE 754 defines exactly, so they give the same bits everywhere, which package math's
// do not. runtime/model_math.h repeats each, operation for operation. A product that is added to stands in math.FMA or in a
// conversion, so that the compiler fuses nothing of its own accord.

// fma32 returns x*y + z, rounded once.
func fma32(x, y, z float32) float32 {
	product := float64(float64(x) * float64(y)) // exact
	sum := product + float64(z)
	if bits := math.Float64bits(sum); mayRoundTwice(sum) {
		part := sum - product
		if lost := (product - (sum - part)) + (float64(z) - part); lost > 0 || lost < 0 {
			sum = math.Float64frombits(bits + 1 - 2*((bits^math.Float64bits(lost))>>63))
		}
	}
	return float32(sum)
}

// mayRoundTwice reports whether a sum may lie halfway between two float32, which for the subnormal ones is at a higher bit.
// Only there can rounding it again be wrong.
func mayRoundTwice(sum float64) bool { return math.Float64bits(sum)&(1<<28-1) == 0 }

const (
	ln2High, ln2Low = 0x1.62e42fefa39efp-1, 0x1.abc9e3b39803fp-56 // their sum is ln 2 to 106 bits
	halfPiHigh      = 0x1.921fb54442d18p0
	halfPiLow       = 0x1.1a62633145c07p-54

	// Adding this rounds to a whole number, which is then in the low bits.
	rounder = 0x1.8p52
)

// polynomial takes its coefficients from the highest power down.
func polynomial(x float64, coefficients ...float64) float64 {
	sum := coefficients[0]
	for _, c := range coefficients[1:] {
		sum = math.FMA(sum, x, c)
	}
	return sum
}

// powerOfTwo takes a whole number from -1022 to 1023.
func powerOfTwo(k float64) float64 {
	return math.Float64frombits(math.Float64bits(k+(rounder+1023)) << 52)
}

func clamp(x, least, most float64) float64 {
	return choose(x < least, least, choose(x > most, most, x))
}

// expParts returns k and p such that e^x is 2^k * (1+p).
func expParts(x float64) (k, p float64) {
	k = math.FMA(x, math.Log2E, rounder) - rounder
	r := math.FMA(k, -ln2Low, math.FMA(k, -ln2High, x))
	return k, float64(r * polynomial(r, 1./479001600, 1./39916800, 1./3628800, 1./362880, 1./40320, 1./5040, 1./720, 1./120, 1./24, 1./6, 1./2, 1))
}

func exp(x float64) float64 {
	k, p := expParts(clamp(x, -750, 710))
	half := math.FMA(k, 0.5, rounder) - rounder // 2^k itself may be out of range
	return float64((1 + p) * powerOfTwo(half) * powerOfTwo(k-half))
}

func tanh(x float64) float64 {
	k, p := expParts(2 * clamp(x, -20, 20))
	lessOne := math.FMA(powerOfTwo(k), p, powerOfTwo(k)-1)
	return lessOne / (lessOne + 2)
}

func sigmoid(x float64) float64 { return 1 / (1 + exp(-x)) }

func log(x float64) float64 {
	const sqrtHalf = 0x3fe6a09e667f3bcd
	subnormal := x < 0x1p-1022
	// x is m * 2^k, with m from the square root of a half up to that of 2.
	bits := math.Float64bits(choose(subnormal, x*0x1p54, x)) + (1023<<52 - sqrtHalf)
	k := math.Float64frombits(math.Float64bits(rounder)|bits>>52) - choose(subnormal, rounder+1023+54, rounder+1023.0)
	m := math.Float64frombits(bits&(1<<52-1) + sqrtHalf)
	s := (m - 1) / (m + 1)
	y := math.FMA(k, ln2High, s*polynomial(s*s, 2./19, 2./17, 2./15, 2./13, 2./11, 2./9, 2./7, 2./5, 2./3, 2))
	return choose(x > 0, choose(x > math.MaxFloat64, x, y), choose(x == 0, math.Inf(-1), math.NaN()))
}

// erf is a least-squares fit of erf(x)/x at Chebyshev points up to 4, with a relative error under 5e-10. From 4 on, erf rounds to 1 as a float32.
func erf(x float64) float64 {
	x = clamp(x, -4, 4)
	return x * polynomial(math.FMA(x*x, 0.125, -1),
		9.735198430238e-05, -2.467088168098e-04, 1.583411442898e-04, -3.243026159029e-04, 1.438018082378e-03, -2.911838938889e-03,
		4.746829566672e-03, -8.382074194349e-03, 1.439756809844e-02, -2.256359767648e-02, 3.304758583256e-02, -4.574400173777e-02,
		5.988893543682e-02, -7.473053609771e-02, 9.020883405009e-02, -1.077102893794e-01, 1.316751217802e-01, -1.765762358731e-01,
		3.535309956188e-01)
}

func sin(x float64) float64 { return sinAfter(x, 0) }
func cos(x float64) float64 { return sinAfter(x, 1) }

// sinAfter returns the sine of x plus some quarter turns.
func sinAfter(x float64, quarters uint64) float64 {
	rounded := math.FMA(x, 2/math.Pi, rounder)
	k := rounded - rounder
	r := math.FMA(k, -halfPiLow, math.FMA(k, -halfPiHigh, x))
	sine := r * polynomial(r*r, -1./1307674368000, 1./6227020800, -1./39916800, 1./362880, -1./5040, 1./120, -1./6, 1)
	cosine := polynomial(r*r, 1./20922789888000, -1./87178291200, 1./479001600, -1./3628800, 1./40320, -1./720, 1./24, -1./2, 1)
	quarters += math.Float64bits(rounded)
	y := choose(quarters&1 == 0, sine, cosine)
	return choose(math.Abs(x) <= 0x1p50, choose(quarters&2 == 0, y, -y), math.NaN())
}

// pow has C's special cases.
func pow(x, y float64) float64 {
	whole := math.Floor(y) == y
	odd := whole && math.Floor(y*0.5) != y*0.5
	z := exp(y * log(math.Abs(x)))
	z = choose(whole && y > 0 && math.Floor(x) == x && z < 0x1p40, math.RoundToEven(z), z) // so 2 to the 3 is 8, and not just under it
	z = choose(whole && math.Abs(x) == 1, 1, z)
	z = choose(odd && math.Signbit(x), -z, z)
	z = choose(!whole && x < 0 && x >= -math.MaxFloat64, math.NaN(), z)
	return choose(y == 0 || x == 1, 1, z)
}
