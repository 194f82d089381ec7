package bench

import (
	"container/heap"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/examples/nexmark"
	"github.com/ringbus/ringbus/examples/nexmark/generator"
)

// nexmarkByHand answers a Nexmark query without Ringbus. Unlike Ringbus it has no bound on what it
// holds, no dead letters and no timeout for an input that falls silent.
func nexmarkByHand(ctx context.Context, b baseline) error {
	messages, answer := make(chan *nats.Msg, 1<<14), handWritten[b.query.Name](b.query)
	for _, subject := range b.query.Inputs {
		if _, err := b.nc.ChanSubscribe(subject, messages); err != nil {
			return err
		}
	}
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case m := <-messages:
				results, err := answer(m.Subject, m.Data)
				if b.failIf(err); results != nil {
					b.failIf(b.nc.Publish(b.query.Results(), results))
				}
			}
		}
	}()
	return nil
}

// answerer takes a message of events, and returns the results that it completes as a JSON array, or nil if there are none.
type answerer func(subject string, payload []byte) ([]byte, error)

var handWritten = map[string]func(nexmark.Query) answerer{"q3": localItems, "q4": averagePrice, "q5": hotItems, "q7": highestBid, "q8": newSellers}

const nexmarkLateness = 4000 // milliseconds, as are all of the hand-written queries' times

// event is the fields that a query needs from any of its inputs.
type event interface{ millis() int64 }

type timed struct {
	At int64 `json:"dateTime"`
}

func (t timed) millis() int64 { return t.At }

type heldEvent[E event] struct {
	at      int64
	subject string
	event   E
}

// eventHeap has the earliest event first. It grows and shrinks by heap.Fix, since Push and Pop would allocate for each event.
type eventHeap[E event] []heldEvent[E]

func (h *eventHeap[E]) Len() int           { return len(*h) }
func (h *eventHeap[E]) Less(i, j int) bool { return (*h)[i].at < (*h)[j].at }
func (h *eventHeap[E]) Swap(i, j int)      { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *eventHeap[E]) Push(any)           { panic("not used") }
func (h *eventHeap[E]) Pop() any           { panic("not used") }

// sortedQuery is a query that is written for events in the order of their times.
type sortedQuery[E event, Result any] struct {
	period    int64 // 0 if it has no windows
	handle    func(subject string, e *E)
	endPeriod func(end int64)
	results   []Result // that have yet to be published

	batch     []E
	held      eventHeap[E]
	latest    map[string]int64 // the highest time of each input
	periodEnd int64
}

func (q *sortedQuery[E, Result]) emit(r Result) { q.results = append(q.results, r) }

func (q *sortedQuery[E, Result]) answerer(of nexmark.Query) answerer {
	q.latest = map[string]int64{}
	return func(subject string, payload []byte) ([]byte, error) {
		if err := q.hold(subject, payload); err != nil {
			return nil, err
		}
		watermark := int64(math.MaxInt64)
		for _, input := range of.Inputs {
			watermark = min(watermark, q.latest[input]-nexmarkLateness)
		}
		q.results = q.results[:0]
		if q.release(watermark); len(q.results) == 0 {
			return nil, nil
		}
		return json.Marshal(q.results)
	}
}

func (q *sortedQuery[E, Result]) hold(subject string, payload []byte) error {
	clear(q.batch[:cap(q.batch)]) // or a field that this input lacks would keep another's value
	if err := json.Unmarshal(payload, &q.batch); err != nil {
		return err
	}
	latest := q.latest[subject]
	for _, e := range q.batch {
		at := e.millis()
		if at < latest-nexmarkLateness {
			return errors.New("an event is late")
		}
		latest, q.held = max(latest, at), append(q.held, heldEvent[E]{at, subject, e})
		heap.Fix(&q.held, len(q.held)-1)
	}
	q.latest[subject] = latest
	return nil
}

// release handles the events before the watermark, and ends the periods that it has reached.
func (q *sortedQuery[E, Result]) release(watermark int64) {
	for len(q.held) > 0 && q.held[0].at < watermark {
		first, last := &q.held[0], len(q.held)-1
		if q.period > 0 && q.periodEnd == 0 {
			q.periodEnd = first.at - first.at%q.period + q.period
		}
		q.endPeriods(first.at)
		q.handle(first.subject, &first.event)
		*first, q.held = q.held[last], q.held[:last]
		heap.Fix(&q.held, 0)
	}
	q.endPeriods(watermark)
}

func (q *sortedQuery[E, Result]) endPeriods(now int64) {
	for ; q.periodEnd > 0 && q.periodEnd <= now; q.periodEnd += q.period {
		q.endPeriod(q.periodEnd)
	}
}

func utc(millis int64) time.Time { return time.UnixMilli(millis).UTC() }

func localItems(of nexmark.Query) answerer {
	type personOrAuction struct {
		timed
		ID       int64  `json:"id"`
		Name     string `json:"name"`
		City     string `json:"city"`
		State    string `json:"state"`
		Seller   int64  `json:"seller"`
		Category int64  `json:"category"`
	}
	type suggestion struct {
		Name    string `json:"name"`
		City    string `json:"city"`
		State   string `json:"state"`
		Auction int64  `json:"auction"`
	}
	q := &sortedQuery[personOrAuction, suggestion]{}
	persons, early := map[int64]suggestion{}, map[int64][]int64{}
	suggest := func(s suggestion, auction int64) {
		if s.Auction = auction; s.State == "OR" || s.State == "ID" || s.State == "CA" {
			q.emit(s)
		}
	}
	q.handle = func(subject string, e *personOrAuction) {
		if subject == generator.Persons {
			persons[e.ID] = suggestion{Name: e.Name, City: e.City, State: e.State}
			for _, auction := range early[e.ID] {
				suggest(persons[e.ID], auction)
			}
			delete(early, e.ID)
		} else if e.Category == 10 {
			if person, registered := persons[e.Seller]; registered {
				suggest(person, e.ID)
			} else {
				early[e.Seller] = append(early[e.Seller], e.ID)
			}
		}
	}
	return q.answerer(of)
}

func averagePrice(of nexmark.Query) answerer {
	type auctionOrBid struct {
		timed
		ID       int64 `json:"id"`
		Category int64 `json:"category"`
		Expires  int64 `json:"expires"`
		Auction  int64 `json:"auction"`
		Price    int64 `json:"price"`
	}
	type average struct {
		Until    time.Time `json:"until"`
		Category int64     `json:"category"`
		Sales    int64     `json:"sales"`
		Price    int64     `json:"price"`
	}
	type lot struct{ category, expires, best, bidAt int64 } // with no expiry, it has only bids that came at bidAt
	type total struct{ sum, sales, changed int64 }
	q := &sortedQuery[auctionOrBid, average]{period: 1000}
	lots, totals := map[int64]lot{}, map[int64]total{}
	q.handle = func(subject string, e *auctionOrBid) {
		id := max(e.ID, e.Auction) // an event has one of them
		l := lots[id]
		if l.expires == 0 && l.bidAt != e.At {
			l = lot{bidAt: e.At}
		}
		if subject == generator.Auctions {
			l.category, l.expires = e.Category, e.Expires
		} else if l.expires == 0 || e.At <= l.expires {
			l.best = max(l.best, e.Price)
		}
		lots[id] = l
	}
	q.endPeriod = func(end int64) {
		maps.DeleteFunc(lots, func(_ int64, l lot) bool {
			if t := totals[l.category]; 0 < l.expires && l.expires < end && l.best > 0 {
				totals[l.category] = total{t.sum + l.best, t.sales + 1, end}
			}
			return l.expires < end
		})
		for category, t := range totals {
			if t.changed == end {
				q.emit(average{utc(end), category, t.sales, t.sum / t.sales})
			}
		}
	}
	return q.answerer(of)
}

func hotItems(of nexmark.Query) answerer {
	type bid struct {
		timed
		Auction int64 `json:"auction"`
	}
	type count struct {
		Until   time.Time `json:"until"`
		Auction int64     `json:"auction"`
		Bids    int64     `json:"bids"`
	}
	q := &sortedQuery[bid, count]{period: 2000}
	periods, window := []map[int64]int64{{}, {}, {}, {}, {}}, map[int64]int64{} // the latest period is last
	q.handle = func(_ string, e *bid) { periods[4][e.Auction]++ }
	q.endPeriod = func(end int64) {
		clear(window)
		var most int64
		for _, period := range periods {
			for auction, bids := range period {
				bids += window[auction]
				window[auction], most = bids, max(most, bids)
			}
		}
		for auction, bids := range window {
			if bids == most {
				q.emit(count{utc(end), auction, bids})
			}
		}
		clear(periods[0])
		periods = slices.Concat(periods[1:], periods[:1])
	}
	return q.answerer(of)
}

func highestBid(of nexmark.Query) answerer {
	type bid struct {
		timed
		Auction int64 `json:"auction"`
		Bidder  int64 `json:"bidder"`
		Price   int64 `json:"price"`
	}
	type winner struct {
		Auction int64     `json:"auction"`
		Bidder  int64     `json:"bidder"`
		Price   int64     `json:"price"`
		At      time.Time `json:"dateTime"`
	}
	q := &sortedQuery[bid, winner]{period: 10_000}
	var highest []bid
	q.handle = func(_ string, e *bid) {
		if len(highest) == 0 || e.Price > highest[0].Price {
			highest = append(highest[:0], *e)
		} else if e.Price == highest[0].Price {
			highest = append(highest, *e)
		}
	}
	q.endPeriod = func(int64) {
		for _, b := range highest {
			q.emit(winner{b.Auction, b.Bidder, b.Price, utc(b.At)})
		}
		highest = highest[:0]
	}
	return q.answerer(of)
}

func newSellers(of nexmark.Query) answerer {
	type personOrAuction struct {
		timed
		ID     int64  `json:"id"`
		Name   string `json:"name"`
		Seller int64  `json:"seller"`
	}
	type newSeller struct {
		Until time.Time `json:"until"`
		ID    int64     `json:"id"`
		Name  string    `json:"name"`
	}
	q := &sortedQuery[personOrAuction, newSeller]{period: 10_000}
	names, sellers := map[int64]string{}, map[int64]bool{}
	q.handle = func(subject string, e *personOrAuction) {
		if subject == generator.Persons {
			names[e.ID] = e.Name
		} else {
			sellers[e.Seller] = true
		}
	}
	q.endPeriod = func(end int64) {
		for id, name := range names {
			if sellers[id] {
				q.emit(newSeller{utc(end), id, name})
			}
		}
		clear(names)
		clear(sellers)
	}
	return q.answerer(of)
}
