package partition

import (
	"bytes"
	"context"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/partition/stats"
	"github.com/ringbus/ringbus/internal/testing/eventually"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/transport/causal"
)

// The inbox of stage b's first partition, and a subject of the same length.
const inboxOfB, detourToB = "PUB ring.test.link.b.0 ", "PUB ring.test.link.B.0 "

// detouring is a connection that publishes on the detour what it is given for the inbox.
type detouring struct{ net.Conn }

func (detouring) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	return detouring{conn}, err
}

func (d detouring) Write(p []byte) (int, error) {
	return d.Conn.Write(bytes.ReplaceAll(p, []byte(inboxOfB), []byte(detourToB)))
}

// startWithDetour starts stage a with its messages led through the test. Stage b gets those that pass agrees to.
func (f *deployment) startWithDetour(pass func(payload []byte) bool) {
	must(f.client.Subscribe(strings.Fields(detourToB)[1], func(m *nats.Msg) {
		if pass(m.Data) {
			_ = f.client.Publish(strings.Fields(inboxOfB)[1], m.Data) // fails only as the test ends
		}
	}))
	f.check(f.client.Flush())
	f.start("a", memberOptions{dialer: detouring{}})
}

func TestAGapIsCountedAsDropped(t *testing.T) {
	t.Parallel()
	f := newDeployment(t, chain(keyedOut, longMaxWait), nil)
	var lost atomic.Bool
	f.startWithDetour(func(payload []byte) bool {
		return !strings.Contains(string(payload), "doomed") || lost.Swap(true)
	})
	b := f.start("b", memberOptions{})
	f.send("in.doomed", `{"value":1,"copies":3}`)
	eventually.True(f.t, "the frame is lost", lost.Load)
	f.send("in.a", `{"value":2}`)
	f.expectEcho("out.a", 2)
	f.finish(stats.Counters{In: 2, Sent: 4, Received: 1, Out: 1, Dropped: 3})
	if got := b.events(causal.Gap, "a"); got != 3 {
		t.Errorf("the gap is counted as %d records", got)
	}
	wantText(t, f.log.String(), "event=gap", "3 records from stage a, partition 0 were lost")
}

func TestWhatASilentSenderDeliversLateIsDeadLetters(t *testing.T) {
	t.Parallel()
	f := newDeployment(t, chain(keyedOut, "stages: {a: {partitions: 2}}\nmax_wait: 200ms"), nil)
	var slowing atomic.Bool
	resumed, resume := context.WithCancel(t.Context())
	defer resume()
	f.startWithDetour(func(payload []byte) bool {
		if strings.Contains(string(payload), "slow") {
			slowing.Store(true)
			<-resumed.Done()
		}
		return true
	})
	var skew atomic.Int64
	f.start("a", memberOptions{Options: Options{Index: 1}, Now: func() int64 { return time.Now().UnixNano() + skew.Load() }})
	b := f.start("b", memberOptions{})
	slow, quick := keyIn(f.plan.Stages[0], 0, "slow"), keyIn(f.plan.Stages[0], 1, "quick")
	f.send("in."+slow, `{"value":1}`)
	eventually.True(f.t, "the frame is on its way", slowing.Load)
	skew.Store(int64(time.Millisecond)) // so the next stamp is the later one, though clocks count in steps of 65 µs
	f.send("in."+quick, `{"value":2}`)
	f.expectEcho("out."+quick, 2)
	resume()

	m := f.expect(deadSubject)
	wantText(t, m.Header.Get(deadletter.HeaderError), "late: stage a, partition 0", slow)
	if decode[Echo](f.harness, m).Value != 1 || b.events(causal.Late, "a") != 1 || b.events(causal.SilentSender, "a") == 0 {
		t.Errorf("the dead letter holds %s, and the events are %v", m.Data, b.ChannelEvents())
	}
	wantText(t, f.log.String(), "event=silent_sender", "event=late")
}

func TestAFastClockIsReportedAndFollowed(t *testing.T) {
	t.Parallel()
	f := newDeployment(t, chain(keyedOut, longMaxWait), nil)
	f.start("a", memberOptions{Now: ahead(time.Hour)})
	b := f.start("b", memberOptions{})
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
	f := newDeployment(t, chain(keyedOut, longMaxWait), nil)
	f.startAll(memberOptions{})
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
	f := newDeployment(t, chain(keyedOut, longMaxWait), nil)
	a := f.start("a", memberOptions{})
	f.load(chain(`subject: "elsewhere.{key}"`, longMaxWait))
	f.start("b", memberOptions{})
	eventually.True(f.t, "the mismatch is counted", func() bool { return a.events(causal.Mismatch, "b") > 0 })
}
