// Package converted has kernels that are fed records of other types than they declare.
package converted

import "github.com/ringbus/ringbus/ringkernel/ring"

// Numbers has a field of each kind.
type Numbers struct {
	I8  int8
	I16 int16
	I32 int32
	I64 int64
	U8  uint8
	U16 uint16
	U32 uint32
	U64 uint64
	F32 float32
	F64 float64
}

//ring:kernel
type Echo struct{ Out ring.Out[Numbers] }

func (k *Echo) OnNumbers(c *ring.Context, in *Numbers) { k.Out.Emit(c, *in) }

// Published is what feeds a Declared.
type Published struct {
	Samples [300]float64
	Used    int32 `ring:"len=Samples"`
	Kept    [40]int64
	Rows    [3]struct {
		Tag   uint8
		Cells [2][2]float32
		Used  int8 `ring:"len=Cells"`
	}
	RowsUsed uint8 `ring:"len=Rows"`
	Many     struct{ F0, F1, F2, F3, F4, F5, F6, F7, F8, F9, F10, F11, F12, F13, F14, F15, F16, F17, F18, F19, F20, F21, F22, F23, F24, F25, F26, F27, F28, F29, F30, F31, F32, F33 int64 }
}

// Declared has arrays with counts, inside one another, and more fields than the translator writes out one by one.
type Declared struct {
	Total   float64 `ring:"default=0.5"`
	Used    uint16  `ring:"len=Samples"`
	Samples [320]float32
	Kept    [40]int64
	Rows    [3]struct {
		Used  int8 `ring:"len=Cells"`
		Cells [2][2]int16
		Tag   uint8
	}
	RowsUsed uint8 `ring:"len=Rows"`
	Many     struct{ F0, F1, F2, F3, F4, F5, F6, F7, F8, F9, F10, F11, F12, F13, F14, F15, F16, F17, F18, F19, F20, F21, F22, F23, F24, F25, F26, F27, F28, F29, F30, F31, F32, F33 int8 }
}

type State struct{ Total float64 }

//ring:kernel
type Source struct{ Out ring.Out[Published] }

func (k *Source) OnPublished(c *ring.Context, in *Published) { k.Out.Emit(c, *in) }

// Alone and Together add up each key's samples, also beyond their count. Neither can fail by itself.
//
//ring:kernel
type Alone struct{ Out ring.Out[Declared] }

func (k *Alone) OnDeclared(c *ring.Context, s *State, in *Declared) {
	for _, sample := range in.Samples {
		s.Total += float64(sample)
	}
	in.Total += s.Total
	k.Out.Emit(c, *in)
}

//ring:kernel threads=64
type Together struct{ Out ring.Out[Declared] }

func (k *Together) OnDeclared(c *ring.Context, s *State, in *Declared) {
	s.Total += c.Sum(len(in.Samples), func(i int) float64 { return float64(in.Samples[i]) })
	in.Total += s.Total
	k.Out.Emit(c, *in)
}

// Tensors is read as a model reads its inputs.
type Tensors struct {
	Samples [4]float32
	Grid    [4]float32
	Flag    float32
}

// Shapes is what feeds a Tensors.
type Shapes struct {
	Samples [6]float32
	Used    int8 `ring:"len=Samples"`
	Grid    [2][2]int32
	Flag    [1]bool
}

//ring:kernel
type Model struct{ Out ring.Out[Tensors] }

func (k *Model) OnTensors(c *ring.Context, in *Tensors) { k.Out.Emit(c, *in) }
func (k *Model) OnShapes(c *ring.Context, in *Shapes)   {}
