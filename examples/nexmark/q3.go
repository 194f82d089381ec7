package nexmark

import "github.com/ringbus/ringbus/ringkernel/ring"

// Resident is a person, with where they live.
type Resident struct {
	Name  ring.Text `json:"name"`
	City  ring.Text `json:"city"`
	State ring.Text `json:"state"`
}

// Listing is an auction, with its category.
type Listing struct {
	ID       int64 `json:"id"`
	Category int64 `json:"category"`
}

// Suggestion is an auction and its seller.
type Suggestion struct {
	Name    ring.Text `json:"name"`
	City    ring.Text `json:"city"`
	State   ring.Text `json:"state"`
	Auction int64     `json:"auction"`
}

type seller struct {
	Person     Resident
	Registered bool
	Early      [16]int64 // auctions that came before the person did
	EarlyCount int
}

// LocalItems joins the auctions of one category with their sellers, if those live in Oregon, Idaho or California.
// Its key is the person's ID.
//
//ring:kernel
type LocalItems struct {
	Category    int64
	Suggestions ring.Out[Suggestion] `ring:"max=16"`
}

func (k *LocalItems) OnPerson(c *ring.Context, s *seller, in *Resident) {
	s.Person, s.Registered = *in, true
	for i := range s.EarlyCount {
		k.suggest(c, in, s.Early[i])
	}
	s.EarlyCount = 0
}

func (k *LocalItems) OnAuction(c *ring.Context, s *seller, in *Listing) {
	switch {
	case in.Category != k.Category:
	case s.Registered:
		k.suggest(c, &s.Person, in.ID)
	case s.EarlyCount == len(s.Early):
		c.Fail("the seller has not registered, and has 16 auctions waiting already")
	default:
		s.Early[s.EarlyCount] = in.ID
		s.EarlyCount++
	}
}

func (k *LocalItems) suggest(c *ring.Context, p *Resident, auction int64) {
	if p.State == ring.TextOf("OR") || p.State == ring.TextOf("ID") || p.State == ring.TextOf("CA") {
		k.Suggestions.Emit(c, Suggestion{p.Name, p.City, p.State, auction})
	}
}
