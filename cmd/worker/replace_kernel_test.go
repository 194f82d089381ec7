package main

import "github.com/ringbus/ringbus/ringkernel/ring"

// Ticket is a record that its publisher has numbered.
type Ticket struct {
	ID      int64 `json:"id"`
	Count   int64 `json:"count" ring:"default=0"`
	Edition int64 `json:"edition" ring:"default=0"`
	Gated   bool  `json:"gated" ring:"default=false"`
}

type ticketCount struct{ Count int64 }

// CountTickets gives each ticket with the number that its key has had.
//
//ring:kernel
type CountTickets struct {
	Edition int64
	Out     ring.Out[Ticket]
}

func (k *CountTickets) OnTicket(c *ring.Context, s *ticketCount, in *Ticket) {
	s.Count++
	k.Out.Emit(c, Ticket{ID: in.ID, Count: s.Count, Edition: k.Edition})
}

type ticketTotal struct{ Total int64 }

// TotalTickets is a [CountTickets] whose state does not fit that one's.
//
//ring:kernel
type TotalTickets struct {
	Edition int64
	Out     ring.Out[Ticket]
}

func (k *TotalTickets) OnTicket(c *ring.Context, s *ticketTotal, in *Ticket) {
	s.Total++
	k.Out.Emit(c, Ticket{ID: in.ID, Count: s.Total, Edition: k.Edition})
}

// PassTickets gives each ticket as it is. A gated one waits for the test.
//
//ring:kernel
type PassTickets struct{ Out ring.Out[Ticket] }

func (k *PassTickets) OnTicket(c *ring.Context, in *Ticket) {
	awaitGate(in.Gated)
	k.Out.Emit(c, *in)
}

// StampTickets gives each ticket with the edition in the row of its key.
//
//ring:kernel
type StampTickets struct {
	Rows ring.Lookup[Ticket]
	Out  ring.Out[Ticket]
}

func (k *StampTickets) OnTicket(c *ring.Context, in *Ticket) {
	row, _ := k.Rows.Get(c.Key())
	k.Out.Emit(c, Ticket{ID: in.ID, Count: in.Count, Edition: row.Edition})
}

// ReturnTickets sends each ticket back three times, and then on.
//
//ring:kernel
type ReturnTickets struct{ Back, Out ring.Out[Ticket] }

func (k *ReturnTickets) OnTicket(c *ring.Context, in *Ticket) {
	if in.Count < 3 {
		k.Back.Emit(c, Ticket{ID: in.ID, Count: in.Count + 1})
		return
	}
	k.Out.Emit(c, *in)
}
