package generator

import (
	"fmt"
	"math/rand/v2"
	"strconv"
)

// Of each round of 50 events, the first is a person, the next three are auctions and the other 46 are bids.
const (
	round, roundAuctions = 50, 3

	firstID       = 1000 // of persons, and of auctions
	firstCategory = 10
	categories    = 5

	activePersons = 1000 // the latest so many sell and bid
	openAuctions  = 100  // the latest so many get bids
	lead          = 10   // an event can also name one of the next so many, which do not exist yet
	hotOneIn      = 100  // persons, and auctions; the latest such one is hot

	meanAuctionMillis = openAuctions * round / roundAuctions / perMillisecond
)

var (
	firstNames = []string{"Ada", "Boris", "Chen", "Dara", "Elif", "Femi", "Greta", "Hugo", "Ines", "Jon", "Kavya"}
	lastNames  = []string{"Abara", "Brandt", "Costa", "Diaz", "Evans", "Fujii", "Green", "Haddad", "Ivanov"}
	places     = []struct{ city, state string }{
		{"Phoenix", "AZ"}, {"Los Angeles", "CA"}, {"Boise", "ID"}, {"Portland", "OR"}, {"Seattle", "WA"}, {"Cheyenne", "WY"},
	}
)

func subjectOf(n int) string {
	switch {
	case n%round == 0:
		return Persons
	case n%round <= roundAuctions:
		return Auctions
	}
	return Bids
}

// generator makes each event from its number and the seed alone, so that skipping some changes no other.
type generator struct {
	seed    uint64
	source  rand.PCG
	random  *rand.Rand
	letters []byte // text is cut from these
}

func newGenerator(seed uint64) *generator {
	g := &generator{seed: seed, letters: make([]byte, 4096)}
	g.random = rand.New(&g.source)
	for i := range g.letters {
		g.letters[i] = byte('a' + g.random.IntN(26))
	}
	return g
}

// appendEvent appends event n as JSON. The field "extra" pads its values to about 200, 500 or 100 bytes.
func (g *generator) appendEvent(text []byte, n int) []byte {
	g.source.Seed(g.seed, uint64(n)*0x9e3779b97f4a7c15) // the odd factor keeps neighbours' states far apart
	r, at := g.random, millisOf(n)
	person, auction := n/round, n/round*roundAuctions+min(n%round, roundAuctions)-1 // the latest of each
	switch subjectOf(n) {
	case Persons:
		place := places[r.IntN(len(places))]
		return fmt.Appendf(text, `{"id":%d,"name":"%s %s","emailAddress":"%s@%s.example","creditCard":"%016d","city":"%s","state":"%s","dateTime":%d,"extra":"%s"}`,
			firstID+person, firstNames[r.IntN(len(firstNames))], lastNames[r.IntN(len(lastNames))], g.text(7), g.text(5), r.Int64N(1e16), place.city, place.state, at, g.text(128))
	case Auctions:
		initial := g.price()
		return fmt.Appendf(text, `{"id":%d,"itemName":"%s","description":"%s","initialBid":%d,"reserve":%d,"dateTime":%d,"expires":%d,"seller":%d,"category":%d,"extra":"%s"}`,
			firstID+auction, g.text(12), g.text(50), initial, initial+g.price(), at, at+1+r.Int64N(2*meanAuctionMillis),
			g.pick(person, activePersons, 4, 0), firstCategory+r.IntN(categories), g.text(390))
	}
	text = strconv.AppendInt(append(text, `{"auction":`...), g.pick(auction, openAuctions, 2, 0), 10)
	text = strconv.AppendInt(append(text, `,"bidder":`...), g.pick(person, activePersons, 4, 1), 10)
	text = strconv.AppendInt(append(text, `,"price":`...), g.price(), 10)
	text = strconv.AppendInt(append(text, `,"dateTime":`...), at, 10)
	return append(append(append(text, `,"extra":"`...), g.text(68)...), `"}`...)
}

// pick returns the ID of a recent person or auction one time in coldOneIn, and otherwise that of the hot one.
// hotOffset keeps hot bidders apart from hot sellers.
func (g *generator) pick(latest, recent, coldOneIn, hotOffset int) int64 {
	if g.random.IntN(coldOneIn) > 0 {
		return int64(firstID + latest - latest%hotOneIn + hotOffset)
	}
	oldest := max(latest+1-recent, 0)
	return int64(firstID + oldest + g.random.IntN(latest+1+lead-oldest))
}

// price returns cents, from a dollar up to a million. Each power of ten is as likely as the next.
// It uses no floats, whose rounding differs between processors.
func (g *generator) price() int64 {
	least := [...]int64{1e2, 1e3, 1e4, 1e5, 1e6, 1e7}[g.random.IntN(6)]
	return least + g.random.Int64N(9*least)
}

// text returns letters, whose number is within a fifth of mean.
func (g *generator) text(mean int) []byte {
	length := mean - mean/5 + g.random.IntN(2*(mean/5)+1)
	return g.letters[g.random.IntN(len(g.letters)-length):][:length]
}

// closingMessage holds an event whose IDs are below firstID and differ from each other, so that it joins with none.
func closingMessage(subject string, at int64) []byte {
	return fmt.Appendf(nil, map[string]string{
		Persons:  `[{"id":1,"name":"","city":"","state":"","dateTime":%d}]`,
		Auctions: `[{"id":2,"dateTime":%d,"expires":%[1]d,"seller":3,"category":0}]`,
		Bids:     `[{"auction":4,"bidder":5,"price":0,"dateTime":%d}]`,
	}[subject], at)
}
