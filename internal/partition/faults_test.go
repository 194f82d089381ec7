package partition

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/transport/causal"
)

// detour leads a sender's messages through the test, before it runs. The receiver gets those that pass agrees to.
func (f *fleet) detour(sender *member, receiver causal.Address, pass func(payload []byte) bool) {
	inbox := inboxSubject(f.plan, receiver)
	sender.links.subjects[receiver] = inbox + ".detour"
	must(f.client.Subscribe(inbox+".detour", func(m *nats.Msg) {
		if pass(m.Data) {
			_ = f.client.Publish(inbox, m.Data) // fails only as the test ends
		}
	}))
	f.check(f.client.Flush())
}

func TestAGapIsCountedAsDropped(t *testing.T) {
	t.Parallel()
	f := newFleet(t, chain(keyedOut, patient), nil)
	var lost atomic.Bool
	f.start("a", placement{prepare: func(a *member) {
		f.detour(a, causal.Address{Stage: "b"}, func(payload []byte) bool {
			return !strings.Contains(string(payload), "doomed") || lost.Swap(true)
		})
	}})
	b := f.start("b", placement{})
	f.send("in.doomed", `{"value":1,"copies":3}`)
	f.eventually("the frame is lost", lost.Load)
	f.send("in.a", `{"value":2}`)
	f.expectEcho("out.a", 2)
	f.finish(Counters{In: 2, Sent: 4, Received: 1, Out: 1, Dropped: 3})
	if got := b.events(causal.Gap, "a"); got != 3 {
		t.Errorf("the gap is counted as %d records", got)
	}
	wantText(t, f.log.String(), "event=gap", "3 records from stage a, partition 0 were lost")
}

func TestWhatASilentSenderDeliversLateIsDeadLetters(t *testing.T) {
	t.Parallel()
	f := newFleet(t, chain(keyedOut, "stages: {a: {partitions: 2}}\nmax_wait: 200ms"), nil)
	var slowing atomic.Bool
	resumed, resume := context.WithCancel(t.Context())
	defer resume()
	f.start("a", placement{prepare: func(a *member) {
		f.detour(a, causal.Address{Stage: "b"}, func(payload []byte) bool {
			if strings.Contains(string(payload), "slow") {
				slowing.Store(true)
				<-resumed.Done()
			}
			return true
		})
	}})
	f.start("a", placement{Options: Options{Index: 1}})
	b := f.start("b", placement{})
	slow, quick := keyIn(f.plan.Stages[0], 0, "slow"), keyIn(f.plan.Stages[0], 1, "quick")
	f.send("in."+slow, `{"value":1}`)
	f.eventually("the frame is on its way", slowing.Load)
	time.Sleep(time.Millisecond) // the senders' clocks count in steps of 65 µs
	f.send("in."+quick, `{"value":2}`)
	f.expectEcho("out."+quick, 2)
	resume()

	m := f.expect(deadSubject)
	wantText(t, m.Header.Get(headerError), "late: stage a, partition 0", slow)
	if decode[Echo](f.rig, m).Value != 1 || b.events(causal.Late, "a") != 1 || b.events(causal.SilentSender, "a") == 0 {
		t.Errorf("the dead letter holds %s, and the events are %v", m.Data, b.ChannelEvents())
	}
	wantText(t, f.log.String(), "event=silent_sender", "event=late")
}

func TestAFastClockIsReportedAndFollowed(t *testing.T) {
	t.Parallel()
	f := newFleet(t, chain(keyedOut, patient), nil)
	f.start("a", placement{Options: Options{Now: ahead(time.Hour)}})
	b := f.start("b", placement{})
	f.send("in.a", `{"value":1}`)
	if echo := f.expectEcho("out.a", 1); echo.Stamp < uint64(ahead(time.Hour/2)()) || b.events(causal.FastClock, "a") != 1 {
		t.Errorf("got %+v, and the events are %v", echo, b.ChannelEvents())
	}
	wantText(t, f.log.String(), "event=fast_clock", "stage a, partition 0 is fast")
}

func ahead(by time.Duration) func() int64 {
	return func() int64 { return time.Now().Add(by).UnixNano() }
}

func TestUnreadableFramesAreCountedAndLoggedOnce(t *testing.T) {
	t.Parallel()
	f := newFleet(t, chain(keyedOut, patient), nil)
	f.startAll(Options{})
	for range 100 {
		f.send("ring.test.link.b.0", "\x91\x07")
		f.send("ring.test.link.b.0", "hello")
	}
	f.send("in.a", `{"value":1}`)
	f.expectEcho("out.a", 1)
	b, log := f.members[1], f.log.String()
	if b.events(causal.UnknownVersion, "") != 100 || b.events(causal.BadFrame, "") != 100 || strings.Count(log, "\n") != 2 {
		t.Errorf("the events are %v, and the log is %s", b.ChannelEvents(), log)
	}
	wantText(t, log, "event=unknown_version", "unknown frame version 7", "event=bad_frame")
}

func TestVersionsOfAPipelineDoNotMix(t *testing.T) {
	t.Parallel()
	f := newFleet(t, chain(keyedOut, patient), nil)
	a := f.start("a", placement{})
	f.load(chain(`subject: "elsewhere.{key}"`, patient))
	f.start("b", placement{})
	f.eventually("the mismatch is counted", func() bool { return a.events(causal.Mismatch, "b") > 0 })
}
