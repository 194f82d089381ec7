// Package teams has a kernel that uses every team loop and every method of a table.
package teams

import (
	"math"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Size is the most terms of a Task.
const Size = 300

// The cases of Crew.
const (
	Reduce = iota
	Smooth
	Faults
	Guards
	Search
	Cells
	Products
	Aliases
	Steps
	Settles
	Cases
)

// Task picks a case. N may be more than Size, or negative.
type Task struct {
	Case, N, A, B int
	Terms         [Size]float64
}

// Answer is a case's results, or for no case the state that the last one left.
type Answer struct {
	Values  [6]float64
	Indexes [2]int
	Cells   [Size]float64
}

// Crew asks for the largest team, of which a backend or a test may give it fewer.
//
//ring:kernel threads=256
type Crew struct {
	Singles ring.Table[float32]
	Doubles ring.Table[float64]
	Counts  ring.Table[int16]
	Answers ring.Out[Answer]
}

func (k *Crew) OnTask(c *ring.Context, s *Answer, in *Task) {
	switch in.Case {
	case Reduce:
		s.reduce(c, in)
	case Smooth:
		s.smooth(c, in)
	case Faults:
		s.faults(c, in)
	case Guards:
		s.guards(c, in)
	case Search:
		k.search(c, s, in)
	case Cells:
		s.Values[0] = float64(k.Counts.At(in.A, in.B)) + k.Counts.Norm(in.A)
		s.Values[1] = c.Sum(in.N, func(i int) float64 { return float64(k.Counts.At(i/k.Counts.Cols(), i%k.Counts.Cols())) })
	case Products:
		s.products(c, in)
	case Aliases:
		var pairs [Size]weights
		shuffle(c, &pairs, &pairs, in)
		s.Values[0] = c.Sum(Size, func(i int) float64 {
			return float64(pairs[i].next * [...]float64{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 0.5}[i&15])
		})
	case Steps:
		s.steps(c, in)
	case Settles:
		s.settles(c, in)
	default:
		k.Answers.Emit(c, *s)
		*s = Answer{}
	}
}

func (s *Answer) reduce(c *ring.Context, in *Task) {
	s.Values[0] = c.Sum(in.N, func(i int) float64 { return in.Terms[i] })
	s.Values[1] = c.Min(in.N, func(i int) float64 { return in.Terms[i] })
	s.Values[2] = c.Max(in.N, func(i int) float64 { return in.Terms[i] })
	s.Indexes[0] = c.ArgMin(in.N, func(i int) float64 { return in.Terms[i] })
	s.Indexes[1] = c.ArgMax(in.N, func(i int) (term float64) {
		s.Cells[i], term = float64(i), in.Terms[i]
		return
	})
}

type weights struct{ own, next float64 }

func (w weights) blend(a, b float64) float64 { return float64(w.own*a) + float64(w.next*b) }

func blur(c *ring.Context, to, from *[Size]float64, n *int, w weights) {
	c.For(*n, func(i int) { to[i] = w.blend(from[i], from[(i+1)%*n]) })
}

// smooth has the team reach a leader's small variables through pointers, and keep arrays of its own.
func (s *Answer) smooth(c *ring.Context, in *Task) {
	var spare [Size]float64
	n, small := in.N, [2]float64{1, 2}
	for step := range 2 {
		blur(c, &spare, &in.Terms, &n, weights{0.75, float64(step)})
		blur(c, &in.Terms, &spare, &n, weights{0.5, 0.5})
	}
	c.For(len(small), func(i int) { small[i] += in.Terms[i] })
	c.For(n, func(i int) {
		var own [4]float64
		own[i&3] = in.Terms[i]
		own[i>>2&3] += small[i&1]
		s.Cells[i] = own[1] - own[2]
	})
}

// faults divides by zero at index A, and leaves an array at index B.
func (s *Answer) faults(c *ring.Context, in *Task) {
	c.For(in.N, func(i int) {
		s.Cells[i] = 1
		s.Cells[i] += float64(100 / (i - in.A))
		if i == in.B {
			s.Cells[i] = in.Terms[i+Size]
		}
		s.Cells[i] += 0.5
	})
	s.Values[0] = 1
	s.Values[1] = c.Sum(in.N, func(i int) float64 { return float64(i << (in.A - i) & 0xff) })
}

func (t *Task) padded(i int) float64 {
	if i < 0 || i >= t.B {
		return -1
	}
	return t.Terms[i]
}

// guards has indexes that are in range only by their conditions, or only for some A, B and N.
func (s *Answer) guards(c *ring.Context, in *Task) {
	s.Values[0] = c.Sum(in.N, func(i int) float64 { return in.padded(i + in.A) })
	s.Values[1] = c.Sum(in.N, func(i int) float64 {
		if i != 0 && i <= in.B {
			return in.Terms[i-1]
		}
		return 0
	})
	s.Values[2] = c.Sum(in.N, func(i int) float64 { return in.Terms[uint8(i+in.A)] + in.Terms[i&^in.A>>1] })
	s.Values[3] = c.Sum(in.N, func(i int) float64 { return in.Terms[min(i*in.A, Size-1)] })
	s.Values[4] = c.Sum(in.N, func(i int) float64 { return in.Terms[in.B-i] })
}

func (k *Crew) search(c *ring.Context, s *Answer, in *Task) {
	var query struct {
		offset  float32 // so that the array is not aligned as a vector is
		singles [Size]float32
	}
	c.For(Size, func(i int) { query.singles[i] = float32(in.Terms[i]) })
	c.For(in.N, func(row int) { s.Cells[row] = k.Singles.Dot(row, &query.singles) })
	aligned := query.singles
	s.Indexes[0] = c.ArgMax(k.Singles.Rows(), func(row int) float64 { return k.Singles.Dot(row, &aligned) / k.Singles.Norm(row) })
	s.Values[0] = c.Sum(k.Doubles.Rows(), func(row int) float64 { return k.Doubles.Dot(row, &in.Terms) })
	s.Values[1] = k.Doubles.Dot(in.A, &in.Terms)
}

// products has what a vectoriser is tempted to round less often: complex products, and trips through float32.
func (s *Answer) products(c *ring.Context, in *Task) {
	type complex struct{ re, im float64 }
	var z, narrowed [Size / 2]complex
	c.For(len(z), func(i int) { z[i] = complex{in.Terms[2*i], in.Terms[2*i+1]} })
	c.For(len(z), func(i int) { narrowed[i] = complex{float64(float32(z[i].re)), float64(float32(z[i].im))} })
	c.For(len(z), func(i int) {
		a, b := z[i], narrowed[i]
		z[i] = complex{float64(a.re*b.re) - float64(a.im*b.im), float64(a.re*b.im) + float64(a.im*b.re)}
	})
	c.For(Size/2, func(i int) { s.Cells[i] = z[i].re + z[i].im })
	s.Values[0], s.Values[1] = float64(float32(in.Terms[0])), float64(float32(in.Terms[1]))
	s.Values[2], s.Values[3] = float64(float32(in.Terms[2])), float64(float32(in.Terms[3]))
}

// shuffle may be given one array twice, so its loads and stores must keep their order.
func shuffle(c *ring.Context, a, b *[Size]weights, in *Task) {
	c.For(in.N, func(i int) {
		a[i].own = in.Terms[i] + b[i].next
		a[i].next = b[i].own + 1
	})
}

// cell is given state and scratch in one expression.
func cell(cells *[Size]float64, i int) float64 { return cells[i] }

// steps has loops that a team runs in step, which end early, set the handler's variables, and fault in and between their bodies.
func (s *Answer) steps(c *ring.Context, in *Task) {
	var spare [Size]float64
	step, scale, moved := 0, 1.0, false
	for ; step < 5; step++ {
		if step == in.B-1 {
			continue
		} else if step == in.B {
			break
		}
		scale = math.Sqrt(scale + float64(12/(step-in.A+1)+12))
		for side := range 2 {
			switch side {
			case 0:
				c.For(in.N, func(i int) { spare[i] = in.Terms[(i+step)%Size] + s.Cells[i] })
			default:
				c.For(in.N-step, func(i int) { s.Cells[i] = float64(scale*spare[i+step]) + float64(7/(i+step-in.A-2)) })
				moved = true
			}
		}
	}
	passes := struct{ first, end int }{0, in.B % 2} // no body uses it, so it lies on the leader's stack
	for pass := passes.first; pass < passes.end; pass++ {
		c.For(in.N, func(i int) { spare[i] = cell(&s.Cells, int(cell(&spare, i))&63) })
	}
	s.Indexes[0], s.Values[0], s.Values[1] = step, scale, spare[1]
	if moved {
		s.Indexes[1] = 1
	}
}

// settles has loops whose conditions read what their bodies write, so only the leader may judge them.
func (s *Answer) settles(c *ring.Context, in *Task) {
	var pairs [Size]weights
	for pairs[0].own < 3 {
		c.For(Size, func(i int) { pairs[i].own++ })
	}
	for last := &pairs[Size-1]; last.next < 2; {
		c.For(Size, func(i int) { pairs[i].next++ })
	}
	first := &pairs[0]
	for first.own < 6 {
		c.For(Size, func(i int) { pairs[i].own++ })
	}
	for ; in.A < 2 && in.A > -2; in.A++ {
		c.For(Size, func(i int) { pairs[i].next += pairs[i].own })
	}
	c.For(Size, func(i int) { s.Cells[i] = pairs[i].own + float64(100*pairs[i].next) })
}
