package core

import (
	"hash/maphash"
	"math/rand/v2"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/transport"
)

// The messages are drawn from few payloads, so that many are equal.
func TestTheOverlapOfAHandOverGetsItsOrderBack(t *testing.T) {
	for seed := range uint64(1000) {
		random, o := rand.New(rand.NewPCG(seed, 0)), &overlapOrder{seed: maphash.MakeSeed()}
		// The owner has handled the first messages, and may have been left with some from before the copies.
		handled, copiesFrom := random.IntN(10), random.IntN(10)
		joined := max(handled, copiesFrom) + random.IntN(5)
		left := joined + random.IntN(30)
		copiesUntil := left + 1 + random.IntN(5)
		var owners, own []transport.Message
		var want, got []byte
		for i := range copiesUntil + random.IntN(5) {
			m := transport.Message{Msg: &nats.Msg{Subject: "s", Data: []byte{'a' + byte(random.IntN(3))}}}
			if copiesFrom <= i && i < copiesUntil {
				o.hashes, o.queued = append(o.hashes, o.hash(m)), len(own)
			}
			switch {
			case i < handled:
				continue
			case i < joined || i < left && random.IntN(2) == 0:
				owners = append(owners, m)
			default:
				own = append(own, m)
			}
			want = append(want, m.Msg.Data...)
		}
		for _, m := range o.merge(owners, own) {
			got = append(got, m.Msg.Data...)
		}
		if string(got) != string(want) {
			t.Fatalf("seed %d: got %s, want %s", seed, got, want)
		}
	}
}
