package nexmark

import "github.com/ringbus/ringbus/ringkernel/ring"

// Registration is a person, with their name.
type Registration struct {
	ID   int64     `json:"id"`
	Name ring.Text `json:"name"`
}

// Opening is an auction. Only its key, the seller, matters.
type Opening struct{}

// NewSeller is a person who registered and opened an auction in the period that ended at Until.
type NewSeller struct {
	Until ring.Time `json:"until"`
	ID    int64     `json:"id"`
	Name  ring.Text `json:"name"`
}

type activity struct {
	Person             Registration
	Registered, Opened bool
}

// NewSellers gives the people who registered and opened an auction in the same period. Its key is the person's ID.
//
//ring:kernel
type NewSellers struct {
	Sellers ring.Out[NewSeller]
}

func (k *NewSellers) OnPerson(c *ring.Context, s *activity, in *Registration) {
	s.Person, s.Registered = *in, true
}

func (k *NewSellers) OnAuction(c *ring.Context, s *activity, in *Opening) {
	s.Opened = true
}

func (k *NewSellers) Tick(c *ring.Context, s *activity) {
	if s.Registered && s.Opened {
		k.Sellers.Emit(c, NewSeller{c.Now(), s.Person.ID, s.Person.Name})
	}
	c.Forget()
}
