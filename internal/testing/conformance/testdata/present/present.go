// Package present has a kernel that is fed fields which may be absent.
package present

import "github.com/ringbus/ringbus/ringkernel/ring"

// Published is what feeds a Declared.
type Published struct {
	Needed, Marked, Defaulted, Always float64
	HasNeeded                         bool `ring:"present=Needed"`
	HasMarked                         bool `ring:"present=Marked"`
	HasDefaulted                      bool `ring:"present=Defaulted"`
	List                              [3]int32
	HasList                           bool `ring:"present=List"`
	Rows                              [2]struct {
		Value float64
		Has   bool `ring:"present=Value"`
	}
}

// Declared takes each field of Published in another way.
type Declared struct {
	HasMarked bool `ring:"present=Marked"`
	Marked    int16
	Needed    float64
	Defaulted float32 `ring:"default=nan"`
	Always    float64
	HasAlways bool     `ring:"present=Always"`
	Never     float64  `ring:"default=2"`
	HasNever  bool     `ring:"present=Never"`
	List      [4]int32 `json:",omitempty"`
	Used      uint8    `ring:"len=List"`
	Rows      [2]struct {
		Has   bool    `ring:"present=Value"`
		Value float64 `ring:"default=-1"`
	}
}

//ring:kernel
type Echo struct{ Out ring.Out[Declared] }

func (k *Echo) OnDeclared(c *ring.Context, in *Declared) { k.Out.Emit(c, *in) }

//ring:kernel
type Source struct{ Out ring.Out[Published] }

func (k *Source) OnPublished(c *ring.Context, in *Published) { k.Out.Emit(c, *in) }
