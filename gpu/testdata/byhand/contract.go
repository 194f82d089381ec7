// Package byhand has kernels with hand-written device handlers. Energy is the manual's example, and Census uses the rest of the contract.
package byhand

import "github.com/ringbus/ringbus/ringkernel/ring"

type Weight float32

type Visit struct {
	Name ring.Text `json:"name"`
	Row  uint8     `json:"row"`
	Veto bool      `json:"veto"` // the device handler then fails in the upper half of its team
}

type Entry struct {
	Entry  uint64        `json:"entry"`
	Weight Weight        `json:"weight"`
	Age    ring.Duration `json:"age"`
	Source uint8         `json:"source"` // 1 from the device handler, which is how a test knows that it ran
}

type Guest struct {
	Seat int64 `json:"seat"`
}

type tally struct {
	new   struct{ größe [2][3]int32 }
	first ring.Time
}

//ring:kernel
type Census struct {
	Weights ring.Table[float32]
	Guests  ring.Lookup[Guest]
	Entries ring.Out[Entry] `ring:"max=2"`
}

func (k *Census) OnVisit(c *ring.Context, s *tally, in *Visit) {
	if s.new.größe[1][2]++; s.first == 0 {
		s.first = c.Now()
	}
	if in.Name == c.Key() {
		c.Fail("it \"visits\" itself")
		return
	}
	if in.Row == 3 {
		c.Fail("it")
	}
	guest, invited := k.Guests.Get(in.Name)
	if !invited {
		guest.Seat--
	}
	for range int(in.Row) {
		k.Entries.EmitKey(c, in.Name, Entry{Entry: c.Stamp(), Age: ring.Duration(guest.Seat), Weight: Weight(k.Weights.At(int(in.Row), 1)) + Weight(k.Weights.Norm(0))})
	}
	if in.Veto {
		c.Fail("vetoed")
	}
}

func (k *Census) Tick(c *ring.Context, s *tally) {
	k.Entries.Emit(c, Entry{Entry: uint64(s.new.größe[1][2]), Age: ring.Duration(c.Now()-s.first) + c.Period()})
	if s.new.größe[1][2] > 4 {
		c.Forget()
	}
}
