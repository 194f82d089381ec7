package nexmark

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ringbus/ringbus/examples/nexmark/generator"
	"github.com/ringbus/ringbus/ringbustest"
)

// These tests have the ties and overflows that generated events seldom or never have.

const start = 1_704_067_200_000 // 2024-01-01T00:00:00Z

func bid(p *ringbustest.Pipeline, auction, price, millis int) {
	p.Publish(generator.Bids, fmt.Sprintf(`{"auction":%d,"bidder":1,"price":%d,"dateTime":%d}`, auction, price, start+int64(millis)))
}

func auction(p *ringbustest.Pipeline, id, category, millis, expires int) {
	p.Publish(generator.Auctions, fmt.Sprintf(`{"id":%d,"seller":7,"category":%d,"dateTime":%d,"expires":%d}`, id, category, start+int64(millis), start+int64(expires)))
}

func person(p *ringbustest.Pipeline, id, millis int) {
	p.Publish(generator.Persons, fmt.Sprintf(`{"id":%d,"name":"Ada","city":"Boise","state":"ID","dateTime":%d}`, id, start+int64(millis)))
}

func wantResults(t *testing.T, p *ringbustest.Pipeline, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, resultsOf(p)); diff != "" {
		t.Error(diff)
	}
}

func TestQ3RefusesTheSeventeenthAuctionThatWaitsForItsSeller(t *testing.T) {
	p := ringbustest.Start(t, "q3.yaml")
	for id := range 17 {
		auction(p, id, 10, id, 1000)
	}
	person(p, 7, 100)
	person(p, 8, 60_000)
	auction(p, 99, 0, 60_000, 60_000)
	p.ExpectDead("16 auctions waiting")
	if results := resultsOf(p); len(results) != 16 {
		t.Errorf("got %v", results)
	}
}

func TestQ4CountsBidsFromAnAuctionsFirstInstantToItsLast(t *testing.T) {
	p := ringbustest.Start(t, "q4.yaml")
	bid(p, 1, 900, 99)
	bid(p, 1, 10, 100)
	auction(p, 1, 10, 100, 500)
	auction(p, 2, 10, 100, 1000)
	bid(p, 2, 21, 1000)
	bid(p, 2, 900, 1001)
	auction(p, 3, 64, 100, 500)
	bid(p, 3, 1, 200)
	bid(p, 99, 0, 60_000)
	auction(p, 98, 0, 60_000, 60_000)
	p.ExpectDead("not from 0 to 63")
	wantResults(t, p,
		`{"until":"2024-01-01T00:00:01Z","category":10,"sales":1,"price":10}`,
		`{"until":"2024-01-01T00:00:02Z","category":10,"sales":2,"price":15}`)
}

func TestQ5FailsOnlyTheWindowsWithTooManyLeaders(t *testing.T) {
	p := ringbustest.Start(t, "q5.yaml")
	for id := range 65 {
		bid(p, id, 1, 0)
	}
	bid(p, 3, 1, 2000)
	bid(p, 64, 1, 2000)
	bid(p, 99, 0, 8000) // the watermark ends two windows
	p.ExpectDead("more than 64 auctions tie")
	wantResults(t, p,
		`{"until":"2024-01-01T00:00:04Z","auction":3,"bids":2}`,
		`{"until":"2024-01-01T00:00:04Z","auction":64,"bids":2}`)
}

func TestQ7FailsOnlyThePeriodsWithTooManyHighestBids(t *testing.T) {
	p := ringbustest.Start(t, "q7.yaml")
	for id := range 65 {
		bid(p, id, 900, 0)
	}
	for id := range 65 {
		bid(p, id, 1, 10_000)
	}
	bid(p, 1, 2, 10_001)
	bid(p, 2, 2, 19_999)
	bid(p, 99, 0, 60_000)
	p.ExpectDead("more than 64 bids tie")
	wantResults(t, p,
		`{"auction":1,"bidder":1,"price":2,"dateTime":"2024-01-01T00:00:10.001Z"}`,
		`{"auction":2,"bidder":1,"price":2,"dateTime":"2024-01-01T00:00:19.999Z"}`)
}
