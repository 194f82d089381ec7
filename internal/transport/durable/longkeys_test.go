package durable_test

import (
	"slices"
	"strings"
	"testing"
	"time"
)

// The first crash leaves no snapshot with the keys, and the second leaves one.
func TestTicksKnowTheirLongKeysAfterACrash(t *testing.T) {
	slow(t)
	const pipeline = `
name: test
durable: true
lease: 1s
topics: {in: {` + captured + eventTime + `}, out: {subject: "out.{key}"}}
kernels:
  each: {use: candle, subscribes: [in], publishes: [out], rename: {price: value}, tick: 1m}`
	r, all := newRig(t), trades(1, history, time.Second, 600)
	for i := range all {
		all[i].Key = strings.Repeat("x", 250) + all[i].Key
	}
	for i, part := range slices.Collect(slices.Chunk(all, 300)) {
		w := r.start(pipeline, shortDrain)
		r.sendTrades("in.", part...)
		w.quiesce()
		if w.crash(); i == 0 {
			r.start(pipeline).drain()
		}
	}
	r.start(pipeline)
	r.sendTrades("in.", lastTrade)
	r.wantCandles("out.", candlesOf(all, time.Minute, ownKey))
}
