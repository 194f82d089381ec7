package program

import (
	"math"
	"math/big"
	"math/rand/v2"
	"testing"
)

var specialValues = []float64{0, math.Copysign(0, -1), 1, -1, 0.5, -0.5, 2, -2, 3, -3, 5e-324, math.MaxFloat64, -math.MaxFloat64, math.Inf(1), math.Inf(-1), math.NaN()}

// isNear allows a relative error, and the last bit of a subnormal number.
func isNear(got, want, tolerance float64) bool {
	if math.IsNaN(want) || math.IsInf(want, 0) {
		return got == want || math.IsNaN(got) && math.IsNaN(want)
	}
	return math.Abs(got-want) <= max(tolerance*math.Abs(want), math.SmallestNonzeroFloat64)
}

func TestFunctionsAgreeWithPackageMath(t *testing.T) {
	for _, c := range []struct {
		op        Op
		want      func(float64) float64
		tolerance float64
		exponents [2]int // arguments lie between these powers of two, with either sign
	}{
		{OpExp, math.Exp, 1e-15, [2]int{-60, 9}},
		{OpLog, math.Log, 1e-15, [2]int{-1020, 1023}},
		{OpLog, math.Log, 1e-15, [2]int{-1, 1}},
		{OpTanh, math.Tanh, 2e-15, [2]int{-60, 10}},
		{OpSigmoid, func(x float64) float64 { return 1 / (1 + math.Exp(-x)) }, 1e-15, [2]int{-60, 9}},
		{OpErf, math.Erf, 5e-10, [2]int{-30, 2}},
		{OpErf, math.Erf, 2e-8, [2]int{2, 10}},
		{OpSin, math.Sin, 1e-14, [2]int{-60, 12}},
		{OpCos, math.Cos, 1e-14, [2]int{-60, 12}},
	} {
		r := rand.New(rand.NewPCG(1, 1))
		for range 20000 {
			x := math.Ldexp(1+r.Float64(), c.exponents[0]+r.IntN(c.exponents[1]-c.exponents[0])) * float64(1-2*r.IntN(2))
			if got := floatFunctions[c.op](x); !isNear(got, c.want(x), c.tolerance) {
				t.Errorf("%v(%v) is %v, want %v", c.op, x, got, c.want(x))
				break
			}
		}
	}
}

func TestFunctionsAtTheEndsOfTheirRanges(t *testing.T) {
	inf, nan := math.Inf(1), math.NaN()
	for op, cases := range map[Op][][2]float64{
		OpExp:     {{0, 1}, {inf, inf}, {-inf, 0}, {710, inf}, {709.78, 1.7928227943945155e308}, {-745, 5e-324}, {-746, 0}, {nan, nan}},
		OpLog:     {{1, 0}, {0, -inf}, {math.Copysign(0, -1), -inf}, {inf, inf}, {-inf, nan}, {5e-324, -1074 * math.Ln2}, {nan, nan}},
		OpTanh:    {{0, 0}, {inf, 1}, {-inf, -1}, {1e-300, 1e-300}, {nan, nan}},
		OpSigmoid: {{0, 0.5}, {inf, 1}, {-inf, 0}, {nan, nan}},
		OpErf:     {{0, 0}, {nan, nan}},
		OpSin:     {{0, 0}, {math.Pi, 1.2246467991473532e-16}, {inf, nan}, {0x1p51, nan}, {nan, nan}},
		OpCos:     {{0, 1}, {-inf, nan}, {nan, nan}},
	} {
		for _, c := range cases {
			if got := floatFunctions[op](c[0]); !isNear(got, c[1], 3e-16) {
				t.Errorf("%v(%v) is %v, want %v", op, c[0], got, c[1])
			}
		}
	}
	if float32(erf(inf)) != 1 || float32(erf(-inf)) != -1 {
		t.Errorf("erf ends at %v and %v", erf(-inf), erf(inf))
	}
}

func TestPowAgreesWithPackageMath(t *testing.T) {
	check := func(x, y float64) {
		got, want := pow(x, y), math.Pow(x, y)
		if !isNear(got, want, 3e-13) || !math.IsNaN(want) && math.Signbit(got) != math.Signbit(want) {
			t.Errorf("pow(%v, %v) is %v, want %v", x, y, got, want)
		}
	}
	for _, x := range specialValues {
		for _, y := range specialValues {
			check(x, y)
		}
	}
	r := rand.New(rand.NewPCG(2, 2))
	for range 5000 {
		check(100*r.Float64(), 20*r.NormFloat64())
		check(10*r.NormFloat64(), float64(r.IntN(21)-10))
		if x, y := float64(r.IntN(41)-20), float64(r.IntN(10)); pow(x, y) != math.Pow(x, y) {
			t.Errorf("pow(%v, %v) is %v, which is not exact", x, y, pow(x, y))
		}
	}
}

func TestFMA32RoundsOnce(t *testing.T) {
	exact := func(x float32) *big.Float { return big.NewFloat(float64(x)).SetPrec(1024) }
	r, roundedTwice := rand.New(rand.NewPCG(3, 3)), 0
	scaled := func(x float64, exponent int) float32 {
		return float32(math.Ldexp(x, exponent) * float64(1-2*r.IntN(2)))
	}
	for i := range 60000 {
		exponent := []int{r.IntN(200) - 100, -149 + r.IntN(30), 127}[i%3]
		z := scaled(1+r.Float64(), exponent)
		x, y := scaled(r.Float64(), exponent/2), scaled(r.Float64(), exponent/2+r.IntN(40)-30)
		if i%2 == 0 { // a product that is just under half of z's last bit
			half, small := max(exponent, -126)-24, math.Ldexp(1, -15-r.IntN(9))
			x, y = scaled(1+small, half/2), scaled(1-small, half-half/2)
		}
		if math.IsInf(float64(z), 0) {
			continue
		}
		sum := exact(x)
		want, _ := sum.Add(sum.Mul(sum, exact(y)), exact(z)).Float32()
		if got := fma32(x, y, z); math.Float32bits(got) != math.Float32bits(want) {
			t.Fatalf("%x*%x + %x is %x, want %x", x, y, z, got, want)
		}
		if float32(math.FMA(float64(x), float64(y), float64(z))) != want {
			roundedTwice++
		}
	}
	if roundedTwice < 1000 {
		t.Errorf("rounding twice would fail only %d of the cases", roundedTwice)
	}
	for _, x := range specialValues {
		for _, z := range specialValues {
			x, z := float32(x), float32(z)
			if got, want := fma32(x, -1, z), z-x; math.Float32bits(got) != math.Float32bits(want) && (!isNaN(got) || !isNaN(want)) {
				t.Errorf("%v*-1 + %v is %v, want %v", x, z, got, want)
			}
		}
	}
}
