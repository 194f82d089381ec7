package stream

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/testing/halttest"
)

// haltedAfter reads a1 and stops. It then has the stream lose something, and takes the flag that the next start prints.
func haltedAfter(t *testing.T, config jetstream.StreamConfig, lose func(*rig)) *rig {
	r := onStream(t, config, "s.*", plan.StartAll)
	r.open()
	r.store("a1")
	r.expect("a1")
	r.stop()
	lose(r)
	r.open()
	r.AcceptLoss = halttest.NamedIn(r.expectHalt("", "--accept-loss removed-").Error())
	r.stop()
	return r
}

func TestTheFlagForAPurgeDoesNotCoverAnotherBeforeTheRestart(t *testing.T) {
	t.Parallel()
	purge := func(r *rig) { r.store("a2"); r.check(r.stream.Purge(t.Context())); r.store("a3") }
	r := haltedAfter(t, jetstream.StreamConfig{}, purge)
	purge(r)
	r.open()
	_ = r.expectHalt("", "messages 2 to 4")
}

func TestTheFlagForALimitCoversWhatItRemovesUntilTheRestartAndNoMore(t *testing.T) {
	t.Parallel()
	r := haltedAfter(t, jetstream.StreamConfig{MaxMsgs: 2}, func(r *rig) { r.store("a2 a3 a4") })
	r.store("a5 a6")
	r.open()
	r.expect("a5 a6")
	r.stop()
	r.store("a7 a8 a9")
	r.open()
	_ = r.expectHalt("", "messages 7 to 7")
}

func TestOneFlagServesReadersAtDifferentPositions(t *testing.T) {
	t.Parallel()
	var further Position
	r := haltedAfter(t, jetstream.StreamConfig{}, func(r *rig) {
		further = r.From
		further.Seq++
		r.store("a2 b1")
		r.check(r.stream.Purge(t.Context()))
		r.store("b2")
	})
	r.From, r.Filter = further, "s.b"
	r.open()
	r.expect("b2")
}

func TestTheFlagForALostEndDoesNotCoverTheNext(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for each refusal to be confirmed")
	}
	t.Parallel()
	r := onStream(t, jetstream.StreamConfig{}, "s.*", plan.StartAll)
	for _, word := range []string{"a1", "a2"} {
		r.open()
		r.store(word)
		r.expect(word)
		r.stop()
		r.From.Seq += 5 // as if a backup had been restored
		_, err := Open(t.Context(), r.conn, r.Options)
		wantText(t, err, "--accept-loss rewound-")
		r.AcceptLoss = halttest.NamedIn(err.Error())
		refused := time.Now().UnixMilli()
		eventually.True(t, "the millisecond that the flag covers has passed", func() bool { return time.Now().UnixMilli() > refused })
	}
}
