// Package inside has kernels that tell what goes on in them: by c.Log, and by faults.
package inside

import "github.com/ringbus/ringbus/ringkernel/ring"

// The cases of Talker.
const (
	Scalars = iota
	Fails
	Faults
	Twins
	Noisy
	Rare
	Count
)

// The cases of Indexer.
const (
	Array = iota
	Narrow
	Unsigned
	Inner
	Store
	Text
	Row
	Column
	For
	Sum
	ArgMax
	Uniform
)

// Task picks a case.
type Task struct {
	Case, N int
	X       float64
	Text    ring.Text
}

// Total is a key's state, and a result.
type Total struct{ Sum int }

type level uint16

// Talker logs.
//
//ring:kernel
type Talker struct{ Totals ring.Out[Total] }

func (k *Talker) OnTask(c *ring.Context, s *Total, in *Task) {
	var few [2]int
	switch in.Case {
	case Scalars:
		c.Log("integers", int8(in.N), int16(in.N), int32(in.N), in.N, uint8(in.N), level(in.N), uint32(in.N), uint64(in.N), 'a')
		c.Log("\"*/ %d\n\\",
			in.X, float32(in.X), in.X > 0, in.Text, c.Now(), ring.Duration(in.N), 2.5)
	case Fails:
		c.Log("before", s.Sum)
		c.Fail("refused")
		c.Log("after")
	case Faults:
		c.Log("first", in.N)
		c.Log("second", few[in.N])
	case Twins:
		c.Log("twin", in.N)
		for i := range 2 {
			tell(c, i)
		}
		c.Log("twin", in.Text)
	case Noisy:
		for i := range in.N {
			c.Log("noisy", i)
		}
	case Rare:
		c.Log("rare")
	case Count:
		s.Sum += int(c.Sum(in.N, func(i int) float64 { return float64(i) }))
		c.Log("count", s.Sum)
		k.Totals.Emit(c, *s)
	}
}

func (k *Talker) Tick(c *ring.Context, s *Total) { c.Log("tick", s.Sum) }

func tell(c *ring.Context, round int) { c.Log("twin", round) }

// Indexer indexes with what it is given. In a team loop, each index from 70 on has a fault of its own.
//
//ring:kernel threads=128
type Indexer struct {
	Cells  ring.Table[int16]
	Totals ring.Out[Total]
}

func (k *Indexer) OnTask(c *ring.Context, in *Task) {
	var list [5]int
	var grid [3][4]int
	var long, other [200]int
	sum := 0
	switch n := in.N; in.Case {
	case Array:
		sum = list[n]
	case Narrow:
		sum = list[int8(n)]
	case Unsigned:
		sum = list[uint64(n)]
	case Inner:
		sum = element(&grid, n)
	case Store:
		list[n] = grid[n+1][0]
	case Text:
		sum = int(in.Text.At(n))
	case Row:
		sum = int(k.Cells.At(n, 0))
	case Column:
		sum = int(k.Cells.At(0, n))
	case For:
		c.For(200, func(i int) { long[i] = list[i/70*i*n] })
	case Sum:
		sum = int(c.Sum(200, func(i int) float64 { return float64(list[i/70*(i+n)]) }))
	case ArgMax:
		sum = c.ArgMax(200, func(i int) float64 { return float64(list[i/70*(n-i)]) })
	case Uniform:
		for step := range 3 {
			c.For(200, func(i int) { long[i] = other[i/70*step*(i+n)] })
		}
	}
	k.Totals.Emit(c, Total{sum + list[0] + long[0]})
}

func element(grid *[3][4]int, n int) int { return grid[1][n] }
