// Package language has kernels for the places where Go and C++ differ. Much of it is bad style on purpose.
package language

import (
	"math"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

// The cases of Quirks.
const (
	Order = iota
	Tuples
	LateDivision
	LateIndex
	Copies
	Ranges
	Equality
	Control
	Literals
	Constants
	Texts
	Names
	FailGoesOn
	DeepFault
	TooManyEmits
	Cases
)

// Question picks a case and gives it values that no compiler can see.
type Question struct {
	Case int
	A, B int
	X    float64
	Text ring.Text
}

// Log is the values that a case noted, in order.
type Log struct {
	Count  int
	Values [40]int
}

func (l *Log) note(v int) int {
	l.Values[l.Count] = v
	l.Count++
	return v
}

func (l *Log) truth(b bool) bool {
	if b {
		l.note(1)
	} else {
		l.note(0)
	}
	return b
}

func (l *Log) float(x float64) {
	if x != x {
		x = math.NaN()
	}
	l.note(int(math.Float64bits(x)))
}

// Quirks runs one case into its state. Asked for no case, it shows and clears that, so what a fault left is seen too.
//
//ring:kernel
type Quirks struct {
	Logs ring.Out[Log] `ring:"max=2"`
}

func (k *Quirks) OnQuestion(c *ring.Context, l *Log, in *Question) {
	switch in.Case {
	case Order:
		order(l, in.A)
	case Tuples:
		tuples(l, in.A, in.B)
	case LateDivision:
		a, b := in.A, in.B
		l.Count, l.Values[0] = 1, a/b
	case LateIndex:
		l.Count, l.Values[in.A], l.Values[in.B] = 40, 5, 6
	case Copies:
		copies(l, in.A)
	case Ranges:
		ranges(l, in.A, in.B)
	case Equality:
		equality(l, in.A, in.X)
	case Control:
		control(l, in.A)
	case Literals:
		literals(l, in.A)
	case Constants:
		constants(l, in.A, in.X)
	case Texts:
		texts(c, l, in)
	case Names:
		names(l, in.A)
	case FailGoesOn:
		c.Fail(`the first reason counts: "*/ \ %d`)
		c.Fail("the second does not")
		l.note(in.A)
		l.note(in.A / in.B)
	case DeepFault:
		l.note(l.note(1) + twice(l, in.A) + l.note(4))
	case TooManyEmits:
		for i := range in.A {
			k.Logs.EmitKey(c, in.Text, Log{Count: l.note(i)})
		}
	default:
		k.Logs.Emit(c, *l)
		*l = Log{}
	}
}

func bump(p *int) int {
	*p++
	return *p
}

func pair(a, b int) (int, int) { return b, a }

func digits(a, b int) int { return 100*a + b }

func order(l *Log, x int) {
	l.note(x + bump(&x))
	l.note(digits(x, bump(&x)))
	l.note(min(x, x+1) + bump(&x))
	l.note(int(float64(x)) + bump(&x))
	l.note(digits(pair(bump(&x), bump(&x))))
	var a [4]int
	a[x&3] = bump(&x)
	a[bump(&x)&3] += x
	a[x&3] -= bump(&x)
	l.note(a[0] + 10*a[1] + 100*a[2] + 1000*a[3])
	p := point{x, bump(&x)}
	l.note(p.x - p.y)
	l.note(p.moved(bump(&p.x)).x)
	l.truth((x%2 == 0 && true) == (bump(&x)%2 == 0))
	l.truth(l.truth(x > 5) && l.truth(x > 20) || l.truth(x < 0))
}

type point struct{ x, y int }

func (p point) moved(dx int) point {
	p.x += dx
	return p
}

func (p *point) flip() { *p = point{p.y, p.x} }

func split(v int) (high, low int) {
	high, low = v>>4, v&15
	if low == 0 {
		return
	}
	return low, high
}

func tuples(l *Log, a, b int) {
	a, b = b, a+b
	l.note(digits(a, b))
	row, i := [3]int{7, 8, 9}, 0
	i, row[i] = 2, a
	row[0], row[0] = row[2], row[0]+1
	row[i], row[1] = row[1], row[i]
	l.note(row[0] + 10*row[1] + 100*row[2])
	p, q := point{a, b}, point{1, 2}
	alias := &p
	p.x, q.y = 5, alias.x
	p, q = q, p
	p.flip()
	l.note(digits(p.x, p.y) - digits(q.x, q.y))
	c, a := split(b)
	_, b = split(c)
	var d, e = pair(a, b)
	l.note(digits(d, e))
}

// block is too large for a thread's stack.
type block struct {
	tag   int8
	cells [100]int
}

func spoil(byValue block, byPointer *block) int {
	byPointer.cells[1] = -1
	byValue.cells[2]++
	return byValue.cells[1] + byValue.cells[2]
}

func filled(v int) (b block) {
	for i := range b.cells {
		b.cells[i] = v + i
	}
	return b
}

func copies(l *Log, v int) {
	a := filled(v)
	b := a
	a.cells[0]++
	l.note(b.cells[0])
	l.note(spoil(a, &a) + a.cells[2])
	a, b = b, a
	l.note(a.cells[1] - b.cells[1])
	a = a
	l.note(filled(1).cells[v&63] + filled(2).cells[v&31] + a.cells[99])
	for range 2 {
		var fresh block
		l.note(fresh.cells[5])
		fresh.cells[5] = 9
	}
	both := [2]block{a, {tag: 3}}
	both = [2]block{both[1], both[0]}
	l.note(int(both[0].tag) + both[0].cells[7] + both[1].cells[7])
}

func ranges(l *Log, n, at int) {
	row := [3]int{1, 2, 3}
	for i, v := range row {
		row[(i+1)%3] += v
	}
	for i, v := range &row {
		row[(i+1)%3] += v
	}
	l.note(row[0] + 100*row[1] + 10000*row[2])
	count := n & 3
	for i := range count {
		count++
		i += 10
		l.note(i)
	}
	last, small := -1, uint8(0)
	for last, row[0] = range [2]int{n, at} {
	}
	for small = range uint8(255) {
	}
	for range -5 {
		last++
	}
	l.note(last + row[0] + int(small))
	var grid [2][3]int
	for i := range grid[at] { // not evaluated
		l.note(i + len(grid[at]))
	}
	l.note(len(filled(l.note(7)).cells))
	for _, v := range grid[at] {
		l.note(v)
	}
}

type padded struct {
	flag  bool
	value float64
	_     int16
	inner [2]struct {
		b int8
		f float32
	}
}

func equality(l *Log, v int, x float64) {
	a, b := padded{flag: true, value: x}, padded{flag: v > 0, value: -x}
	l.truth(a == b)
	l.truth(a != a)
	b = a
	b.inner[v&1].f = float32(x * 0)
	l.truth(a == b)
	type blank struct{ kept, _ int }
	l.truth(blank{v, 1} == blank{v, v})
	l.truth([2]float64{x, 1} == [2]float64{x, 1})
	l.truth(filled(v) == filled(1))
	switch (point{v, 1}) {
	case point{0, 1}, point{1, 1}:
		l.note(-1)
	}
	l.note(struct{ x, y int }(point{v, 2}).x)
}

func control(l *Log, v int) {
	switch w := v & 3; l.note(w) {
	case l.note(1), l.note(2):
		l.note(10)
		fallthrough
	default:
		if l.note(w) == 2 {
			break
		}
		fallthrough
	case l.note(3):
		l.note(30)
	}
rows:
	for i := 0; i < 4; i++ {
	cells:
		for j := l.note(i); ; j++ {
			switch {
			case j == v:
				break rows
			case j > 2:
				continue rows
			case (j+v)%3 == 0:
				continue
			case j == i+1:
				break cells
			}
			l.note(j)
		}
	}
	if v := v * 2; v > 4 {
		l.note(v)
	} else if v := v - 1; v > 0 {
		l.note(v)
	} else {
		l.note(-v)
	}
}

func literals(l *Log, v int) {
	const third = 2
	sparse := [...]int{third: v, 5, 0: 1, 7: 2}
	grid := [2][2]point{1: {{y: v}, {3, 4}}}
	l.note(len(sparse) + sparse[v&7])
	l.note(digits(grid[v&1][v>>1&1].x, grid[1][0].y))
	for range 2 {
		primes := [...]uint8{2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53}
		primes[v&15]++
		l.note(int(primes[v&15] + primes[15]))
	}
	l.note([3]int{4, 5, 6}[v])
}

func constants(l *Log, v int, x float64) {
	const huge = 1 << 100
	l.note(huge >> 98)
	l.note(math.MinInt64 + v)
	l.note(int(uint64(math.MaxUint64) - uint64(v)))
	l.note(7/2*v + 'a' + 2.0<<1)
	l.float(7 / 2.0 * x)
	l.float(0.1 + 0.2)
	l.float(-0.0 * x)
	l.float(-1e-999 - x)
	l.float(x * math.SmallestNonzeroFloat64)
	l.float(x / math.MaxFloat64)
	l.float(float64(float32(x) * 0.1))
	l.float(float64(float32(x) + math.SmallestNonzeroFloat32))
	l.float(float64(float32(16777217.000000001)))
	l.note(v&6 + 1 ^ v<<1 | 1 - v&^2*3)
	l.note(- -v - +v - ^v)
	var small int8 = 1 << v
	l.note(int(small) + 1.0<<v)
}

type label = ring.Text

func texts(c *ring.Context, l *Log, in *Question) {
	l.truth(in.Text == ring.TextOf(""))
	l.truth(in.Text == ring.TextOf("a\"b\\\x00\n é*/"))
	l.truth(label(c.Key()) != label(ring.TextOf("123456789012345678901234567890123456789012345678901234567890123")))
	l.note(in.Text.Len() + c.Key().Len())
	span := c.Now().Add(ring.Duration(in.A) * ring.Minute).Sub(ring.Time(in.B))
	l.float(span.Seconds())
	l.note(int(c.Stamp()) + int(c.Period()))
	l.note(int(in.Text.At(in.A)))
}

type class struct{ this, π, EOF, ρ int }

func names(l *Log, c int) {
	frame, double, RB_CHECK, int := c+1, c+2, c+3, c+4
	var 値, 數 = class{this: frame, π: double}, class{EOF: RB_CHECK, ρ: int}
	l.note(値.this*値.π + 數.EOF*數.ρ + 値.ρ)
	true, min := false, 2
	l.truth(true)
	l.note(min)
}

func twice(l *Log, i int) int { return l.note(2) + pick(i) + l.note(3) }

func pick(i int) int { return [2]int{8, 9}[i] }

// Operands is the arguments of package math's functions.
type Operands struct{ X, Y, Z float64 }

// Functions is their results.
type Functions struct {
	Exact [16]float64
	Flags [5]bool
	Bits  uint64
}

// Rounded is those results that agree only to rounding.
type Rounded struct{ Values [28]float64 }

// Math calls every function of package math that kernels have.
//
//ring:kernel
type Math struct {
	Exact   ring.Out[Functions]
	Rounded ring.Out[Rounded]
}

func (k *Math) OnOperands(c *ring.Context, in *Operands) {
	x, y := in.X, in.Y
	k.Exact.Emit(c, Functions{
		Exact: [...]float64{
			math.Abs(x), math.Ceil(x), math.Copysign(x, y), math.FMA(x, y, in.Z), math.Floor(x), math.Inf(int(int8(y))),
			math.Max(x, y), math.Min(x, y), math.Mod(x, y), math.NaN(), math.Round(x), math.RoundToEven(x),
			math.Sqrt(x), math.Trunc(x), math.Float64frombits(math.Float64bits(x) ^ 1<<63),
			float64(math.Float32frombits(math.Float32bits(float32(x)) ^ 1<<31)),
		},
		Flags: [...]bool{math.IsNaN(x), math.IsInf(x, 0), math.IsInf(x, 1), math.IsInf(x, -1), math.Signbit(x)},
		Bits:  math.Float64bits(x) ^ math.Float64bits(math.NaN()),
	})
	sin, cos := math.Sincos(x)
	k.Rounded.Emit(c, Rounded{[...]float64{
		math.Acos(x), math.Acosh(x), math.Asin(x), math.Asinh(x), math.Atan(x), math.Atan2(x, y), math.Atanh(x),
		math.Cbrt(x), math.Cos(x), math.Cosh(x), math.Erf(x), math.Erfc(x), math.Exp(x), math.Exp2(x), math.Expm1(x),
		math.Gamma(x), math.Hypot(x, y), math.Log(x), math.Log10(x), math.Log1p(x), math.Log2(x), math.Pow(x, y),
		math.Sin(x), math.Sinh(x), math.Tan(x), math.Tanh(x), sin, cos,
	}})
}

// Wide is a record too large for a thread's stack.
type Wide struct {
	Tag    int8
	Points [40]struct {
		Skipped int16
		Y, X    int32
	}
	Name ring.Text
}

// Narrow is a view of Wide with another layout, and defaults.
type Narrow struct {
	Absent float64 `ring:"default=2.5"`
	Points [40]struct {
		X, Y int32
		Z    int8 `ring:"default=-3"`
	}
	Tag int8
}

// Views reads one ring in three ways, of which one writes to its message.
//
//ring:kernel
type Views struct {
	Wides   ring.Out[Wide]
	Narrows ring.Out[Narrow]
}

func (k *Views) OnWriter(c *ring.Context, in *Wide) {
	in.Points[in.Tag].X++
	k.Wides.Emit(c, *in)
}

func (k *Views) OnReader(c *ring.Context, in *Wide) { k.Wides.Emit(c, *in) }

func (k *Views) OnNarrow(c *ring.Context, in *Narrow) { k.Narrows.Emit(c, *in) }

func (k *Views) OnNothing(c *ring.Context, _ *struct{}) { c.Fail("nothing came") }

// Chosen is what Choices makes of two numbers.
type Chosen struct {
	Doubles  [14]float64
	Singles  [3]float32
	Integers [2]uint64
}

// Choices chooses between the operands of comparisons, which a compiler is tempted to do with a min or max
// instruction. Those order the two zeros, and drop a NaN.
//
//ring:kernel
type Choices struct{ Out ring.Out[Chosen] }

func (k *Choices) OnOperands(c *ring.Context, in *Operands) {
	var out Chosen
	x, y, single := in.X, in.Y, float32(in.X)
	if x < 0 {
		out.Doubles[0], out.Singles[0] = x, single
	}
	if x > 0 {
		out.Doubles[1] = x
	}
	if !(x >= 0) {
		out.Doubles[2] = x
	}
	if 0 > single {
		out.Singles[1] = single
	}
	switch {
	case x <= y:
		out.Doubles[3], out.Doubles[4] = x, y
	default:
		out.Doubles[3], out.Doubles[4] = y, x
	}
	if out.Doubles[5] = 1; x < 1 {
		out.Doubles[5] = x
	}
	out.Doubles[6], out.Doubles[7], out.Singles[2] = min(x, 0), max(x, 0), min(single, 0)
	out.Doubles[8], out.Doubles[9] = math.Min(x, 0), math.Max(x, 1)
	out.Doubles[10] = c.Min(1, func(int) float64 { return x })
	out.Doubles[11] = c.Max(2, func(i int) float64 { return x * float64(i) })
	out.Doubles[12] = float64(c.ArgMax(1, func(int) float64 { return x }))
	out.Doubles[13] = float64(c.ArgMin(2, func(i int) float64 { return y * float64(i) }))
	out.Integers = [2]uint64{uint64(x), uint64(single)}
	k.Out.Emit(c, out)
}
