package worker_test

import "github.com/ringbus/ringbus/ringkernel/ring"

// Numbered is a record that its publisher has numbered.
type Numbered struct {
	ID      int64 `json:"id"`
	Traffic int64 `json:"traffic" ring:"default=0"`
	Count   int64 `json:"count" ring:"default=0"`
}

type tally struct{ Count int64 }

// Tally gives each record with the number of records that its key has had.
//
//ring:kernel
type Tally struct {
	Out ring.Out[Numbered]
}

func (k *Tally) OnNumbered(c *ring.Context, s *tally, in *Numbered) {
	delay(in.Traffic)
	s.Count++
	k.Out.Emit(c, Numbered{ID: in.ID, Count: s.Count})
}

// Forward gives each record as it is, and is never slow.
//
//ring:kernel
type Forward struct {
	Out ring.Out[Numbered]
}

func (k *Forward) OnNumbered(c *ring.Context, in *Numbered) { k.Out.Emit(c, *in) }

// Delayed is a [Forward] that can be slow.
//
//ring:kernel
type Delayed struct {
	Out ring.Out[Numbered]
}

func (k *Delayed) OnNumbered(c *ring.Context, in *Numbered) {
	delay(in.Traffic)
	k.Out.Emit(c, *in)
}

// Twice is a [Tally] that first sends each record back to itself.
//
//ring:kernel
type Twice struct {
	Back, Out ring.Out[Numbered]
}

func (k *Twice) OnNumbered(c *ring.Context, s *tally, in *Numbered) {
	delay(in.Traffic)
	if in.Count == 0 {
		k.Back.Emit(c, Numbered{ID: in.ID, Traffic: in.Traffic, Count: 1})
		return
	}
	s.Count++
	k.Out.Emit(c, Numbered{ID: in.ID, Count: s.Count})
}
